"""What the Bot API refuses in a text, a rich message or a file."""

import io
import itertools
import re

ENTITY_TYPES = {"bold", "italic", "underline", "strikethrough", "spoiler", "code", "pre", "text_link", "url"}
ENTITY_TYPES |= {"blockquote", "expandable_blockquote", "mention", "text_mention", "custom_emoji", "date_time"}
RICH_TEXTS = {"bold", "italic", "underline", "strikethrough", "spoiler", "code", "url"}


class ApiError(Exception):
    """`fault` marks a request that was malformed, too long or too fast."""

    def __init__(self, description, status=400, *, fault=True, **parameters):
        super().__init__(description)
        self.status, self.fault, self.parameters = status, fault, parameters


def units(text):
    return len(text.encode("utf-16-le")) // 2


def check_text(text, entities):
    if not text.strip():
        raise ApiError("Bad Request: message text is empty")
    if units(text) > 4096:
        raise ApiError("Bad Request: message is too long")
    if len(entities) > 100:
        raise ApiError("Bad Request: ENTITIES_TOO_LONG")
    edges = {0, *itertools.accumulate(map(units, text))} if entities else ()
    for entity in entities:
        if entity["type"] not in ENTITY_TYPES:
            raise ApiError("Bad Request: can't parse MessageEntity: Unsupported type specified")
        if entity["length"] <= 0 or entity["offset"] not in edges or entity["offset"] + entity["length"] not in edges:
            raise ApiError(f"Bad Request: can't parse entities: {entity} is out of bounds or inside a UTF-16 symbol")
        if entity["type"] == "text_link" and not re.match(r"(https?|tg|ton)://\S+$", entity.get("url", ""), re.I):
            raise ApiError(f"Bad Request: entity URL '{entity.get('url')}' is invalid: Wrong HTTP URL")


def read_rich(message):
    """A rich message's text, its tables as rows of texts, and the addresses that Telegram would fetch for it."""
    if len(message.keys() & {"blocks", "html", "markdown"}) != 1:
        raise ApiError("Bad Request: rich message must have exactly one of blocks, html and markdown")
    if source := message.get("markdown") or message.get("html"):
        return source, [], re.findall(r'(?:!\[[^]]*\]\(|src=")(http[^)"]+)', source)
    tables, fetched, blocks = [], [], itertools.count(1)

    def inline(node):
        if isinstance(node, list):
            return "".join(map(inline, node))
        if isinstance(node, dict) and (node["type"] not in RICH_TEXTS or (node["type"] == "url") != ("url" in node)):
            raise ApiError("Bad Request: can't parse RichText: Unsupported type specified")
        return inline(node["text"]) if isinstance(node, dict) else node

    def block(node):
        next(blocks)
        match node:
            case {"type": "paragraph" | "pre", "text": text} | {"type": "heading", "text": text, "size": int()}:
                return inline(text)
            case {"type": "blockquote", "blocks": inner}:
                return "\n".join(map(block, inner))
            case {"type": "photo", "photo": {"media": address}}:
                fetched.append(address)
                return ""
            case {"type": "table", "cells": rows}:
                if any(len(row) > 20 or not all({"align", "valign"} <= cell.keys() for cell in row) for row in rows):
                    raise ApiError("Bad Request: invalid table")
                tables.append([[inline(cell.get("text", "")) for cell in row] for row in rows if next(blocks)])
                return "\n".join(" | ".join(row) for row in tables[-1])
        raise ApiError("Bad Request: can't parse InputRichBlock")

    text = "\n".join(map(block, message["blocks"]))
    if len(text) > 32768 or next(blocks) > 501:
        raise ApiError("Bad Request: rich message is too long")
    return text, tables, fetched


def check_photo(content):
    from PIL import Image

    try:
        width, height = Image.open(io.BytesIO(content)).size
    except OSError:
        raise ApiError("Bad Request: IMAGE_PROCESS_FAILED", fault=False) from None
    if len(content) > 10 * 2**20:
        raise ApiError(f"Bad Request: file of size {len(content)} bytes is too big for a photo")
    if width + height > 10_000 or max(width, height) > 20 * min(width, height):
        raise ApiError("Bad Request: PHOTO_INVALID_DIMENSIONS", fault=False)
