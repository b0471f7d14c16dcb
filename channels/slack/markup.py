"""Extracts what a Slack message says from its text, blocks and attachments."""

import re
from collections.abc import Mapping
from xml.sax.saxutils import escape, unescape

from channels.slack import blocks
from channels.slack.api import Json

_MENTION = re.compile(r"<@(\w+)(?:\|[^<>]*)?>")
_UNNAMED_CHANNEL = re.compile(r"<#(\w+)\|?>")
_TAG = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
_NAMED_TAG = re.compile(r"(<[#!][^<>|]+)\|[^<>]+>")
_WORD = re.compile(r"[^\W_]+")


def mentioned(markup: str) -> list[str]:
    return _MENTION.findall(markup)


def unnamed_channels(markup: str) -> list[str]:
    return _UNNAMED_CHANNEL.findall(markup)


def without_mention(markup: str, user: str) -> str:
    tag = rf"<@{user}(?:\|[^<>]*)?>"
    return re.sub(rf"^\s*{tag}[:,]?|{tag} ?", "", markup)


def to_plain(markup: str, names: Mapping[str, str]) -> str:
    """Spell out mentions and links. `names` has those of people and channels, by id."""

    def spell_out(tag: re.Match[str]) -> str:
        target, label = tag[1], tag[2]
        if target[0] == "@":
            return "@" + escape(names.get(target[1:], target[1:]))
        if target[0] == "#":
            return "#" + (label or escape(names.get(target[1:], target[1:])))
        if target[0] == "!":
            return label if label and "^" in target else "@" + target[1:].removeprefix("subteam^")
        # Slack turns a typed `example.com` or e-mail address into a link.
        if label and target in (label, f"http://{label}", f"mailto:{label}", f"tel:{label}"):
            return label
        return f"{label} ({target})" if label else target

    return unescape(_TAG.sub(spell_out, markup)).strip()


def shared_messages(message: Json) -> list[Json]:
    """The messages that this one passes on, each in the form of a message with an `author_name`."""
    shared = []
    for share in filter(_is_shared, message.get("attachments") or ()):
        originals = [each.get("message", {}) for each in share.get("message_blocks") or ()]
        shared.append(share | {"blocks": [block for each in (*originals, share) for block in each.get("blocks") or ()]})
    return shared


def body(message: Json) -> str:
    """What the author wrote, still in Slack's markup. Shared messages and link previews are left out."""
    text = message.get("text") or ""
    named = {f"{tag[1]}>": tag[0] for tag in _NAMED_TAG.finditer(text)}  # blocks name no channel and no user group
    in_blocks = _TAG.sub(lambda tag: named.get(tag[0], tag[0]), blocks.text_of(message.get("blocks")))
    pieces = [in_blocks] if in_blocks and _is_copy(text, in_blocks, message) else [blocks.with_strikes(text), in_blocks]
    for attachment in message.get("attachments") or ():
        if not _is_shared(attachment) and not _is_preview(attachment):
            pieces.append(_attachment_text(attachment))
    return "\n".join(filter(None, pieces))


def _is_copy(text: str, in_blocks: str, message: Json) -> bool:
    """Whether `text` only repeats the blocks. An app's can say anything, and the composer's differs in details."""
    words = set(_WORD.findall(text))
    missing = words - set(_WORD.findall(in_blocks))
    is_typed = not message.get("bot_id") and any(block.get("type") == "rich_text" for block in message["blocks"])
    return not missing or (is_typed and 2 * len(missing) < len(words) and missing.isdisjoint(mentioned(text)))


def _attachment_text(attachment: Json) -> str:
    pieces = [attachment.get("pretext"), attachment.get("author_name")]
    pieces += [blocks.link(attachment.get("title_link"), attachment.get("title") or "")]
    pieces += [blocks.with_strikes(attachment.get("text") or "")]
    pieces += [f"{field.get('title', '')}: {field.get('value', '')}" for field in attachment.get("fields") or ()]
    pieces += [blocks.text_of(attachment.get("blocks")), attachment.get("image_url"), attachment.get("footer")]
    return "\n".join(filter(None, pieces)) or attachment.get("fallback") or ""


def _is_shared(attachment: Json) -> bool:
    return bool(attachment.get("is_share") or attachment.get("is_msg_unfurl"))


def _is_preview(attachment: Json) -> bool:
    return any(attachment.get(field) for field in ("from_url", "original_url", "is_app_unfurl", "app_unfurl_url"))
