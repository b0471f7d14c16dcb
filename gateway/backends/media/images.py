"""Converts images to a format and size that every model takes. This blocks, and imports Pillow on first use."""

import base64
import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from gateway.agent.models.entries import Image

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

MAX_SIDE_PIXELS = 1568
MAX_PIXELS = 50_000_000
_MAX_PNG_BYTES = 500_000
_LARGE_PIXELS = 5_000_000
_STRIP_PIXELS = 500_000
_BLOCK_BYTES = 2**28
"""Pillow's unit of memory. Blocks of its usual 16 MB stay with the thread that freed them."""
_ONE_AT_A_TIME = ThreadPoolExecutor(1, thread_name_prefix="large-images")
"""For large pictures, which take four bytes a pixel while they are decoded. Each thread keeps some of what it frees."""
# Pillow reads many more, some of them by running another program.
_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF")
_TOO_MANY_PIXELS = f"the image has more than {MAX_PIXELS // 1_000_000} million pixels"


def fitted(content: bytes) -> Image:
    """The image's first frame, upright, scaled down and without metadata. Raises ValueError with a plain reason."""
    from PIL.Image import DecompressionBombError, core  # type: ignore[attr-defined]
    from PIL.Image import open as open_picture

    core.set_block_size(_BLOCK_BYTES)
    try:
        with open_picture(io.BytesIO(content), formats=_FORMATS) as opened:
            whole, shrunk = opened.width * opened.height, _fitting(opened.size)
            opened.draft(None, shrunk)  # A JPEG can be decoded at a fraction of its size.
            if (pixels := opened.width * opened.height) > MAX_PIXELS:
                raise DecompressionBombError
            is_large = (whole if opened.info.get("progressive") else pixels) > _LARGE_PIXELS

            def convert() -> Image:
                return _encoded(_scaled(opened, content), lossless=opened.format not in ("JPEG", "MPO"))

            return _ONE_AT_A_TIME.submit(convert).result() if is_large else convert()
    except DecompressionBombError:
        raise ValueError(_TOO_MANY_PIXELS) from None
    except Exception:  # Each decoder fails in ways of its own.
        raise ValueError("the image is damaged, or is not a JPEG, PNG, GIF, WebP, BMP or TIFF") from None


def _fitting(size: tuple[int, int]) -> tuple[int, int]:
    scale = min(1, MAX_SIDE_PIXELS / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _scaled(opened: "Picture", content: bytes) -> "Picture":
    """Decode a picture, scale it down in strips so that no second copy of it is made, and free it."""
    from PIL.Image import Resampling, new
    from PIL.ImageOps import exif_transpose

    from gateway.backends.media import webp

    with closing(opened):
        whole = (opened.format == "WEBP" and webp.decoded(content, opened.size, _fitting)) or opened
        whole.load()
        (width, height), factor = whole.size, max(1, max(whole.size) // MAX_SIDE_PIXELS)
        reduced = new("RGB", (-(-width // factor), -(-height // factor)))
        rows = factor * max(1, _STRIP_PIXELS // width // factor)
        for top in range(0, height, rows):
            strip = _opaque(whole.crop((0, top, width, min(height, top + rows))))
            reduced.paste(strip.reduce(factor), (0, top // factor))
        exif = b""
        with suppress(Exception):  # Broken metadata is no reason to lose the picture.
            exif = opened.getexif().tobytes()
    picture = reduced.resize(_fitting((width, height)), Resampling.LANCZOS)
    with suppress(Exception):
        picture.info = {"exif": exif}
        exif_transpose(picture, in_place=True)
    picture.info = {}
    return picture


def _opaque(picture: "Picture") -> "Picture":
    from PIL.Image import new

    if picture.mode.startswith("I;16"):  # Converting would clip it to white.
        picture = picture.convert("I").point(lambda level: level / 256)
    if not picture.has_transparency_data:
        return picture.convert("RGB")
    clear, white = picture.convert("RGBA"), new("RGB", picture.size, "white")
    white.paste(clear, mask=clear)
    return white


def _encoded(picture: "Picture", *, lossless: bool) -> Image:
    """Encode as PNG, which keeps small print sharp, or as JPEG if that is too large to repeat in every request."""
    saved = io.BytesIO()
    picture.save(saved, "PNG" if lossless else "JPEG", quality=85)
    if lossless and saved.tell() > _MAX_PNG_BYTES:
        return _encoded(picture, lossless=False)
    return Image(media_type="image/png" if lossless else "image/jpeg", data=base64.b64encode(saved.getvalue()).decode())
