"""Takes old images out of a context before they make its requests too large for a provider."""

from collections.abc import Sequence

from gateway.agent.models.entries import AssistantMessage, Compaction, Entry, Image, Message, UserMessage
from gateway.agent.prompt import latest_header, messages_of
from gateway.agent.sizes import measure
from gateway.sessions.context import history

MAX_BYTES = 16_000_000
"""The most base64 in a request. Gemini takes 20 MB in all, and Anthropic 32."""
MAX_IMAGES = 80
"""Anthropic takes 100."""
LEFT_OUT = "[An older image was here. It has left your view, so ask for it again if you need it.]"


def view_without(entries: Sequence[Entry]) -> list[Entry]:
    """Return the entries to append to drop the oldest images. Empty while all fit.

    Half of the room is freed at once, since each change to earlier messages costs the provider's cache.
    """
    view = messages_of(entries)
    if _fit([image for message in view for image in _images_of(message)], 1):
        return []
    kept, staying, is_full, is_seen = list[Message](), list[Image](), False, False
    for message in reversed(view):
        is_seen |= isinstance(message, AssistantMessage)
        images = _images_of(message)
        left_out = 0
        for image in reversed(images):
            # What the model has yet to see may take all the room.
            is_full = is_full or not _fit([*staying, image], 0.5 if is_seen else 1)
            staying += [] if is_full else [image]
            left_out += is_full
        kept.append(_without_first(message, left_out) if left_out else message)
    read, written = history.files_touched(entries)
    summary, scale = history.last_compaction(entries).summary, measure(entries).scale
    trim = Compaction(
        how="trim", summary=summary, kept=tuple(kept[::-1]), files_read=read, files_written=written, scale=scale
    )
    header = list(filter(None, [latest_header(entries)]))
    return [trim.model_copy(update={"tokens": measure([trim, *header]).total}), *header]


def _images_of(message: Message) -> Sequence[Image]:
    return () if isinstance(message, AssistantMessage) else message.images


def _fit(images: Sequence[Image], share: float) -> bool:
    return len(images) <= share * MAX_IMAGES and sum(len(image.data) for image in images) <= share * MAX_BYTES


def _without_first(message: Message, count: int) -> Message:
    field = "attached" if isinstance(message, UserMessage) else "content"
    text = "\n".join(filter(None, [getattr(message, field), *[LEFT_OUT] * count]))
    return message.model_copy(update={field: text, "images": _images_of(message)[count:]})
