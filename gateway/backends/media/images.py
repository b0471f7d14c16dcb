"""Converts images to a format and size that every model takes. This blocks, and imports Pillow on first use."""

import base64
import io
from contextlib import suppress
from typing import TYPE_CHECKING

from gateway.agent.models.entries import Image

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

MAX_SIDE_PIXELS = 1568
MAX_PIXELS = 50_000_000
_MAX_PNG_BYTES = 500_000
# Pillow reads many more, some of them by running another program.
_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF")
_TOO_MANY_PIXELS = f"the image has more than {MAX_PIXELS // 1_000_000} million pixels"


def fitted(content: bytes) -> Image:
    """The image's first frame, upright, scaled down and without metadata. Raises ValueError with a plain reason."""
    from PIL.Image import DecompressionBombError, Resampling
    from PIL.Image import open as open_picture
    from PIL.ImageOps import exif_transpose

    try:
        with open_picture(io.BytesIO(content), formats=_FORMATS) as opened:
            opened.draft(None, (MAX_SIDE_PIXELS, MAX_SIDE_PIXELS))  # A JPEG can be decoded at a fraction of its size.
            if opened.width * opened.height > MAX_PIXELS:
                raise DecompressionBombError
            picture = _opaque(opened)
            picture.thumbnail((MAX_SIDE_PIXELS, MAX_SIDE_PIXELS), Resampling.LANCZOS)
            with suppress(Exception):  # Broken metadata is no reason to lose the picture.
                picture.info = {"exif": opened.getexif().tobytes()}
                exif_transpose(picture, in_place=True)
            picture.info = {}
            return _encoded(picture, lossless=opened.format not in ("JPEG", "MPO"))
    except DecompressionBombError:
        raise ValueError(_TOO_MANY_PIXELS) from None
    except Exception:  # Each decoder fails in ways of its own.
        raise ValueError("the image is damaged, or is not a JPEG, PNG, GIF, WebP, BMP or TIFF") from None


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
