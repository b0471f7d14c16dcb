"""The text of a PDF, and pictures of its scanned pages. This blocks."""

from collections.abc import Sequence
from dataclasses import dataclass

from gateway.agent.models.entries import Image
from gateway.backends.media.images import MAX_SIDE_PIXELS
from gateway.backends.media.limited import MAX_CHARS, TIME_LIMIT_SECONDS, read_limited

MAX_PAGES = 500
MAX_PICTURES = 10
"""The most scanned pages that a model is shown at once."""
ONLY_A_SCAN = "the PDF holds no text, so it is probably a scan"


@dataclass(frozen=True)
class Document:
    text: str
    """It ends with a line that says so if a limit cut it short."""
    scanned: tuple[int, ...] = ()
    """The numbers of the pages that have to be seen to be read."""


def is_pdf(content: bytes) -> bool:
    return content[:1024].lstrip(b"\xef\xbb\xbf\0 \t\r\n").startswith(b"%PDF-")


def pdf_text(content: bytes, seconds: float = TIME_LIMIT_SECONDS) -> str:
    if not (text := read_pdf(content, seconds).text):
        raise ValueError(ONLY_A_SCAN)
    return text


def read_pdf(content: bytes, seconds: float = TIME_LIMIT_SECONDS) -> Document:
    """Extract a PDF's text, and find its scanned pages. Raises ValueError with a plain reason."""
    heading, *pages = read_limited(content, seconds, "pdf", MAX_PAGES, MAX_CHARS) or [{}]
    if heading.get("locked"):
        raise ValueError("the PDF is locked with a password")
    texts = [(number, text) for number, page in enumerate(pages, 1) if (text := page.get("text", "").strip())]
    total = heading.get("pages", 0)
    if not texts:
        if any("late" in page for page in (heading, *pages)):
            raise ValueError(f"the PDF took more than {seconds:g} s to read")
        if not any("text" in page for page in pages):
            raise ValueError("the PDF is damaged")
        return Document("", tuple(range(1, len(pages) + 1)))
    parts = [f"[Page {number}]\n{text}" if total > 1 else text for number, text in texts]
    if damaged := sum("damaged" in page for page in pages):
        parts.append(f"[{damaged} of its {total} pages could not be read.]")
    if (reached := sum("late" not in page for page in pages)) < total:
        parts.append(f"[Only the first {reached} of {total} pages were read.]")
    return Document("\n\n".join(parts), tuple(number for number, page in enumerate(pages, 1) if page.get("scan")))


def pictures_of(content: bytes, numbers: Sequence[int]) -> dict[int, Image]:
    """Draw these pages, by their numbers. Those that are damaged, or for which time runs out, are left out."""
    drawn = read_limited(content, TIME_LIMIT_SECONDS, "pictures", numbers, MAX_SIDE_PIXELS)
    return {page["number"]: Image(media_type="image/jpeg", data=page["jpeg"]) for page in drawn if "jpeg" in page}
