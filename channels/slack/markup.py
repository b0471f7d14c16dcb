"""Extracts what a Slack message says from its text, blocks and attachments."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from xml.sax.saxutils import escape, unescape

from channels.slack.api import Json

_MENTION = re.compile(r"<@(\w+)(?:\|[^<>]*)?>")
_TAG = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
_LINE_PARTS = {"rich_text_section", "rich_text_quote", "rich_text_preformatted"}


def mentioned(markup: str) -> list[str]:
    return _MENTION.findall(markup)


def without_mention(markup: str, user: str) -> str:
    tag = rf"<@{user}(?:\|[^<>]*)?>"
    return re.sub(rf"^\s*{tag}[:,]?|{tag} ?", "", markup)


def to_plain(markup: str, names: Mapping[str, str]) -> str:
    def spell_out(tag: re.Match[str]) -> str:
        target, label = tag[1], tag[2]
        if target[0] == "@":
            return "@" + escape(names.get(target[1:], target[1:]))
        if target[0] == "#":
            return "#" + (label or target[1:])
        if target[0] == "!":
            return label if label and "^" in target else "@" + target[1:]
        # Slack turns a typed `example.com` or e-mail address into a link.
        if label and target in (label, f"http://{label}", f"mailto:{label}", f"tel:{label}"):
            return label
        return f"{label} ({target})" if label else target

    return unescape(_TAG.sub(spell_out, markup)).strip()


def shared_messages(message: Json) -> list[Json]:
    return [attachment for attachment in message.get("attachments") or () if _is_shared(attachment)]


def body(message: Json) -> str:
    """What the author wrote, still in Slack's markup. Shared messages and link previews are left out."""
    text = message.get("text") or ""
    # `text` already says what a rich text block says.
    blocks = [block for block in message.get("blocks") or () if not (text and block.get("type") == "rich_text")]
    pieces = list(_block_texts(blocks))
    for attachment in message.get("attachments") or ():
        if not _is_shared(attachment) and not attachment.get("from_url"):
            pieces.append(attachment_text(attachment))
    return "\n".join(filter(None, pieces if text in pieces else [text, *pieces]))


def attachment_text(attachment: Json) -> str:
    pieces = [attachment.get(field) for field in ("pretext", "title", "title_link", "text")]
    pieces += [f"{field.get('title', '')}: {field.get('value', '')}" for field in attachment.get("fields") or ()]
    pieces += _block_texts(attachment.get("blocks"))
    return "\n".join(filter(None, pieces)) or attachment.get("fallback") or ""


def _is_shared(attachment: Json) -> bool:
    return bool(attachment.get("is_share") or attachment.get("is_msg_unfurl"))


def _block_texts(node: Any) -> Iterator[str]:
    if isinstance(node, list):
        for child in node:
            yield from _block_texts(child)
    elif isinstance(node, dict) and node.get("type") != "actions":
        if node.get("type") in _LINE_PARTS:
            yield "".join(map(_inline, node.get("elements", ())))
        elif isinstance(node.get("text"), str):
            yield node["text"] if node.get("type") in ("mrkdwn", "markdown") else escape(unescape(node["text"]))
        elif node.get("type") == "table":
            yield from (" | ".join(_block_texts(row)) for row in node.get("rows", ()))
        else:
            yield from _block_texts([node.get(field) for field in ("text", "fields", "elements")])


def _inline(element: Json) -> str:
    match element.get("type"):
        case "user":
            return f"<@{element['user_id']}>"
        case "channel":
            return f"<#{element['channel_id']}>"
        case "emoji":
            return f":{element['name']}:"
        case "link":
            return f"<{escape(element['url'])}|{escape(element.get('text', ''))}>"
    return escape(element.get("text", ""))
