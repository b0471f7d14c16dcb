"""The program that pdf.py runs. It reads a PDF from stdin, and prints a JSON line for it and for each page."""

import io
import json
import resource
import sys
from contextlib import suppress

import pypdf

MAX_MEMORY_BYTES = 1024 * 1024 * 1024


def main(max_pages: int, max_chars: int, cpu_seconds: int) -> None:
    # The CPU limit ends this process even if the gateway was killed meanwhile.
    for limit, most in (
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_CPU, cpu_seconds),
        (resource.RLIMIT_AS, MAX_MEMORY_BYTES),
    ):
        with suppress(ValueError, OSError):  # macOS refuses a memory limit.
            resource.setrlimit(limit, (most, most))
    reader = pypdf.PdfReader(io.BytesIO(sys.stdin.buffer.read()))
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
        _tell(text=text.replace("\0", ""))
        max_chars -= len(text)
        if max_chars <= 0:
            break


def _tell(**facts: int | str) -> None:
    print(json.dumps(facts), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
