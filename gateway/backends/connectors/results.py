"""A server's result as a tool's output. This decodes images, so it runs in a thread."""

import base64
import io
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from mcp import types

from channels.charsets import decode_strictly
from gateway.agent.models.entries import Image
from gateway.agent.prompt import as_data
from gateway.agent.tool import Output, ToolError, as_json

MAX_IMAGES = 8
IMAGE_BYTES = 3_750_000
"""5 MB in base64."""
IMAGE_SIDE = 8_000
_TEXT_TYPE = re.compile(r"text/|application/([\w.-]+\+)?(json|xml|yaml)\b")


def as_output(result: types.CallToolResult) -> Output:
    texts, images = _parts(result.content)
    if result.structured_content is not None and not _is_repeated_in(result.structured_content, texts):
        texts.append(as_json(result.structured_content))
    text = "\n".join(texts)
    if result.is_error:
        raise ToolError(text or "The server reported an error, and no reason.")
    return Output(text, images=images)


def resource_output(result: types.ReadResourceResult) -> Output:
    texts, images = _parts(types.EmbeddedResource(resource=each) for each in result.contents)
    return Output(as_data("an MCP resource", "\n".join(texts)), images=images)


def prompt_output(result: types.GetPromptResult) -> Output:
    """A prompt's messages as one text. If it is a dialogue, each is labelled with its role."""
    is_dialogue = any(message.role != "user" for message in result.messages)
    blocks: list[types.ContentBlock] = []
    for message in result.messages:
        blocks += [types.TextContent(text=f"[{message.role}]"), message.content] if is_dialogue else [message.content]
    texts, images = _parts(blocks)
    return Output("\n".join(texts), images=images)


def _parts(blocks: Iterable[types.ContentBlock]) -> tuple[list[str], tuple[Image, ...]]:
    texts: list[str] = []
    images: list[Image] = []
    for block in blocks:
        part = _part(block)
        if isinstance(part, str):
            texts.append(part)
        elif len(images) < MAX_IMAGES:
            images.append(part)
            texts.append(f"[Image {len(images)}]")
        else:
            texts.append(f"[An image was left out: a result holds at most {MAX_IMAGES}]")
    return texts, tuple(images)


def _part(block: types.ContentBlock) -> str | Image:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ImageContent):
        return _image(block.data)
    if isinstance(block, types.AudioContent):
        return f"[Audio was left out: {block.mime_type}]"
    if isinstance(block, types.ResourceLink):
        return f"[{block.name}]({block.uri}) {block.description or ''}".strip()
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return f"[{resource.uri}]\n{resource.text}"
    if (resource.mime_type or "").startswith("image/"):
        return _image(resource.blob)
    if _TEXT_TYPE.match(resource.mime_type or ""):
        with suppress(ValueError):
            return f"[{resource.uri}]\n{decode_strictly(base64.b64decode(resource.blob))}"
    return f"[Binary data was left out: {resource.uri}]"


def _image(data: str) -> str | Image:
    """The image, or a note if providers would refuse it: it would then fail every later request of the session."""
    import PIL.Image

    try:
        raw = base64.b64decode(data)
        with PIL.Image.open(io.BytesIO(raw), formats=("PNG", "JPEG", "GIF", "WEBP")) as picture:
            if len(raw) > IMAGE_BYTES or max(picture.size) > IMAGE_SIDE:
                return f"[An image was left out: it is over {IMAGE_BYTES / 1e6:g} MB or {IMAGE_SIDE} pixels a side]"
            picture.load()
            kind = "jpeg" if picture.format == "MPO" else str(picture.format).lower()
    except Exception:  # Pillow has no one error for a broken file.
        return "[An image was left out: it is not a valid PNG, JPEG, GIF or WebP]"
    return Image(media_type=f"image/{kind}", data=base64.b64encode(raw).decode())


def _is_repeated_in(structured: Any, texts: list[str]) -> bool:
    """Whether the texts repeat the structured content: as it is, without its one outer key, or item by item."""
    forms = (
        [structured, *structured.values()] if isinstance(structured, dict) and len(structured) == 1 else [structured]
    )
    values = [_decoded(text) for text in texts]
    return any(form in texts or form in values or (texts and form in (texts, values)) for form in forms)


def _decoded(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
