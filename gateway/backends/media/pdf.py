"""The text of a PDF. It is read in a process of its own, since a small file can keep pypdf busy without end."""

import json
import os
import subprocess
import sys
from pathlib import Path

from gateway.util.text import well_formed

MAX_PAGES = 500
MAX_CHARS = 2_000_000
TIME_LIMIT_SECONDS = 20

_READER = Path(__file__).with_name("pdf_reader.py")


def is_pdf(content: bytes) -> bool:
    return content[:1024].lstrip(b"\xef\xbb\xbf\0 \t\r\n").startswith(b"%PDF-")


def pdf_text(content: bytes, seconds: float = TIME_LIMIT_SECONDS) -> str:
    """Extract the text, with a last line if a limit cut it short. Blocks. Raises ValueError with a plain reason."""
    heading, *pages = _read(content, seconds) or [{}]
    if heading.get("locked"):
        raise ValueError("the PDF is locked with a password")
    texts = [(number, text) for number, page in enumerate(pages, 1) if (text := str(page.get("text", "")).strip())]
    total = int(heading.get("pages", 0))
    if not texts:
        if any("late" in page for page in (heading, *pages)):
            raise ValueError(f"the PDF took more than {seconds:g} s to read")
        if not any("text" in page for page in pages):
            raise ValueError("the PDF is damaged")
        raise ValueError("the PDF holds no text, so it is probably a scan")
    parts = [f"[Page {number}]\n{text}" if total > 1 else text for number, text in texts]
    if damaged := sum("damaged" in page for page in pages):
        parts.append(f"[{damaged} of its {total} pages could not be read.]")
    if (reached := sum("late" not in page for page in pages)) < total:
        parts.append(f"[Only the first {reached} of {total} pages were read.]")
    return "\n\n".join(parts)


def _read(content: bytes, seconds: float) -> list[dict[str, int | str]]:
    command = [sys.executable, "-P", str(_READER), str(MAX_PAGES), str(MAX_CHARS), str(int(seconds) + 2)]
    environment = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    try:
        output = subprocess.run(command, input=content, capture_output=True, timeout=seconds, env=environment).stdout
        ending: list[dict[str, int | str]] = []
    except subprocess.TimeoutExpired as late:
        output, ending = late.stdout or b"", [{"late": True}]
    whole_lines = output.split(b"\n")[:-1]
    return well_formed([*map(json.loads, whole_lines), *ending])
