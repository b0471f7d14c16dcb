"""Chooses the images that are sent to a model. One that it refuses would fail every later request."""

import base64
import re
from collections.abc import Iterable
from typing import Literal

from gateway.agent.models.entries import AssistantMessage, Image
from gateway.agent.models.failures import CallFailed
from gateway.agent.models.protocol import ModelError, Request

LEFT_OUT = "[An image is left out here, as this model can't view it.]"

_MAX_BASE64_CHARS = 5 * 2**20
_STARTS = {"image/jpeg": b"\xff\xd8", "image/png": b"\x89PNG", "image/gif": b"GIF8", "image/webp": b"RIFF"}
_ABOUT_IMAGES = re.compile(r"image|\bvision|multi-?modal|mmproj", re.IGNORECASE)
_ABOUT_TOKENS = re.compile(r"context[ _]|token|too long", re.IGNORECASE)
_CRASHES_BEFORE_BLAME = 3

Blame = Literal["model", "images"]


class ImageFilter:
    """Leaves out the images that a model has refused since the gateway started, and those it is sure to refuse."""

    def __init__(self) -> None:
        self._refused: set[int] = set()
        self._crashes = 0

    def passing(self, request: Request) -> frozenset[Image]:
        messages = (message for message in request.messages if not isinstance(message, AssistantMessage))
        images = (image for message in messages for image in message.images)
        return frozenset(image for image in images if hash(image) not in self._refused and _is_portable(image))

    def blame(self, failure: CallFailed, error: ModelError) -> Blame | None:
        """What to blame if the failed request succeeds without its images. None if they can't be the cause."""
        detail = str(failure)
        self._crashes = self._crashes + 1 if failure.status == 500 else 0
        if failure.status not in (None, 400, 404, 413, 415, 422, 500, 501):
            return None
        if error.kind in ("bad_call", "auth", "rate_limit"):
            return None
        if _ABOUT_TOKENS.search(detail):
            return "images" if _ABOUT_IMAGES.search(detail) else None
        if failure.status == 413 or "request_too_large" in detail:
            return "images"
        if error.kind == "overflow":
            return None
        if failure.status in (400, 415, 422) or _ABOUT_IMAGES.search(detail):
            return "model"
        return "images" if self._crashes >= _CRASHES_BEFORE_BLAME else None

    def answered(self, without: Iterable[Image] = ()) -> None:
        """Note an answer to a request that had images, and those that had to be left out for it."""
        self._crashes = 0
        self._refused.update(map(hash, without))


def _is_portable(image: Image) -> bool:
    """Whether every provider takes the image's type and size. A connector can return anything."""
    try:
        start = base64.b64decode(image.data[:16], validate=True)
    except ValueError:
        return False
    known = image.media_type in _STARTS and start.startswith(_STARTS[image.media_type])
    return known and len(image.data) <= _MAX_BASE64_CHARS
