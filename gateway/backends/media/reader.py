"""The program that limited.py runs. It reads a document from stdin, and prints what it finds as JSON lines."""

import base64
import io
import json
import os
import re
import resource
import sys
import zipfile
from collections.abc import Callable
from contextlib import suppress
from typing import Any

MAX_MEMORY_BYTES = 1024 * 1024 * 1024
_STAMP_CHARS = 150
"""A page with a picture and less text than this is a scan with a page number, or with a fax's or a court's stamp."""
_FOLDERS = {"word": "docx", "xl": "xlsx", "ppt": "pptx"}
_ESCAPED = re.compile(r"\\([\\*_`<>\[\]#~&!+.-])")


def pdf(content: bytes, max_pages: int, max_chars: int) -> None:
    import pypdf

    reader = pypdf.PdfReader(io.BytesIO(content))
    # Many files are encrypted only to forbid printing, and open with the empty password.
    if reader.is_encrypted and not reader.decrypt(""):
        return _tell(locked=True)
    _tell(pages=len(reader.pages))
    for page in reader.pages[:max_pages]:
        try:
            text = page.extract_text()[:max_chars]
        except Exception:  # A damaged page fails in any number of ways.
            _tell(damaged=True)
            continue
        is_scan = False
        with suppress(Exception):
            is_scan = len(text.strip()) < _STAMP_CHARS and len(page.images) > 0
        _tell(text=text.replace("\0", ""), scan=is_scan)
        max_chars -= len(text)
        if max_chars <= 0:
            break


def pictures(content: bytes, numbers: list[int], side_pixels: int) -> None:
    import pypdfium2  # type: ignore[import-untyped]

    document = pypdfium2.PdfDocument(content)
    for number in numbers:
        with suppress(pypdfium2.PdfiumError):
            page, saved = document[number - 1], io.BytesIO()
            page.render(scale=(side_pixels - 0.5) / max(page.get_size())).to_pil().convert("RGB").save(saved, "JPEG")
            _tell(number=number, jpeg=base64.b64encode(saved.getvalue()).decode())


def office(content: bytes, format: Any, max_unpacked_bytes: int, max_chars: int) -> None:
    from office_oxide import Document

    from gateway.backends.media.office_repairs import repaired

    if format is None:
        archive = zipfile.ZipFile(io.BytesIO(content))
        format = next(filter(None, (_FOLDERS.get(name.partition("/")[0]) for name in archive.namelist())), None)
        if format is None:
            return _tell(other=True)
        # An archive that understates its sizes meets the memory limit.
        if sum(part.file_size for part in archive.infolist()) > max_unpacked_bytes:
            return _tell(bomb=True)
        if archive.testzip():
            return None
        with suppress(ValueError, OverflowError, SyntaxError):  # the library may still read it as it is
            content = repaired(content, archive)
    # Escapes would hide a secret from redaction, and a phrase from /forget.
    text = _ESCAPED.sub(r"\1", Document.from_bytes(content, format).to_markdown())
    _tell(text=text[:max_chars], length=len(text))


def _tell(**facts: int | str) -> None:
    print(json.dumps(facts), flush=True)


def main(cpu_seconds: str, job: str, arguments: str) -> None:
    # The CPU limit ends this process even if the gateway was killed meanwhile.
    for limit, most in (
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_CPU, int(cpu_seconds)),
        (resource.RLIMIT_AS, MAX_MEMORY_BYTES),
    ):
        with suppress(ValueError, OSError):  # macOS refuses a memory limit.
            resource.setrlimit(limit, (most, most))
    os.nice(10)  # so that it gets only the time that the chats leave
    jobs: dict[str, Callable[..., None]] = {"pdf": pdf, "pictures": pictures, "office": office}
    jobs[job](sys.stdin.buffer.read(), *json.loads(arguments))


if __name__ == "__main__":
    main(*sys.argv[1:])
