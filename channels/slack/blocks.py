"""Block Kit as text in Slack's markup, so that one function can then spell out its mentions and links."""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import groupby
from typing import Any
from xml.sax.saxutils import escape, unescape

from channels.slack.api import Json

# Where blocks keep their words, in the order that Slack shows them. A block of a new type is read by these too.
_FIELDS = (
    *("title", "subtitle", "label", "caption", "text", "body", "subtext", "description", "details", "output", "fields"),
    *("elements", "child_blocks", "tasks", "sources", "accessory", "hero_image", "actions", "title_url", "video_url"),
)
_BAR = re.compile(r"(<[^<>|]*\|)|\|")  # except the one between a link's target and its label
# Code and links come first, so that a tilde inside one is left alone.
_STRUCK = re.compile(r"```[^`]*```|`[^`\n]*`|<[^<>]*>|(?<![^\s*_(\[\"'])~([^\s~](?:[^~\n]*[^\s~])?)~(?![^\W_]|~)")


def text_of(blocks: list[Json] | None) -> str:
    found = []
    for block in blocks or ():
        try:
            found += list(_lines(block))
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            found.append("[a block that could not be read]")  # and the rest of the message still is
    return "\n".join(found)


def with_strikes(mrkdwn: str) -> str:
    """Write Slack's `~struck~` as Markdown's `~~struck~~`, which a model knows."""
    return _STRUCK.sub(lambda match: f"~{match[0]}~" if match[1] else match[0], mrkdwn)


def _lines(node: Any) -> Iterator[str]:
    """The lines of a block, an element or a list of either."""
    if isinstance(node, str):
        yield escape(unescape(node))
    elif isinstance(node, list):
        for child in node:
            yield from _lines(child)
    elif isinstance(node, dict):
        yield from _block(node)


def _block(block: Json) -> Iterator[str]:
    match block.get("type"):
        case "mrkdwn":
            yield with_strikes(block.get("text", ""))
        case "markdown":
            yield block.get("text", "")
        case "raw_number":
            yield escape(str(block.get("text") or block.get("value", "")))
        case "rich_text_section":
            yield _spans(block).removesuffix("\n")
        case "rich_text_quote":
            yield from (f"&gt; {line}" for line in _spans(block).splitlines())
        case "rich_text_preformatted":
            yield f"```\n{''.join(map(_element, block.get('elements', ())))}\n```"
        case "rich_text_list":
            for number, item in enumerate(block.get("elements", ()), block.get("offset", 0) + 1):
                marker = f"{number}." if block.get("style") == "ordered" else "•"
                yield f"{'    ' * block.get('indent', 0)}{marker} {_spans(item)}"
        case "table" | "data_table":
            yield from _lines(block.get("caption"))
            yield from (f"| {' | '.join(map(_cell, row))} |" for row in block.get("rows", ()))
        case "data_visualization":
            yield from _lines([block.get("title"), json.dumps(block.get("chart"), ensure_ascii=False)])
        case "image":
            words = " ".join(dict.fromkeys(_lines([block.get("title"), block.get("alt_text")])))
            yield f"[image: {link(block.get('image_url'), words)}]"
        case "button" | "url":
            if block.get("url"):  # any other button works only in the app that made it
                yield link(block["url"], " ".join(_lines(block.get("text"))))
        case "file":
            yield f"[file: {escape(block.get('file', {}).get('title') or block.get('external_id', ''))}]"
        case "call":
            yield f"[call: {link(block.get('call', {}).get('v1', {}).get('join_url'), '')}]"
        case _:
            yield from _lines([block.get(field) for field in _FIELDS])


def link(url: str | None, label: str) -> str:
    """A link in Slack's markup. `label` is already escaped."""
    return f"<{escape(url).replace('|', '%7C')}|{label}>" if url else label


def _cell(cell: Json | None) -> str:
    text = "\n".join(_lines(cell)).strip().replace("\n", "&lt;br&gt;")
    return _BAR.sub(lambda bar: bar[1] or r"\|", text)


def _spans(section: Json) -> str:
    runs = groupby(section.get("elements", ()), _marks)
    return "".join(_marked("".join(map(_element, elements)), marks) for marks, elements in runs)


def _marks(element: Json) -> str:
    """The opening marks of an element's style. A mention gets no emphasis, as the bot's own is taken out."""
    style = element.get("style") or {}
    marks = {"strike": "~~"} | ({} if "user_id" in element else {"bold": "*", "italic": "_", "code": "`"})
    return "".join(mark for name, mark in marks.items() if style.get(name))


def _marked(text: str, marks: str) -> str:
    words = text.strip()
    return text.replace(words, marks + words + marks[::-1], 1) if words else text


def _element(element: Json) -> str:
    match element.get("type"):
        case "text":
            return escape(element.get("text", ""))
        case "user" | "canvas_user_mention":
            return f"<@{element['user_id']}>"
        case "channel":
            return f"<#{element['channel_id']}>"
        case "usergroup":
            return f"<!subteam^{element['usergroup_id']}>"
        case "broadcast":
            return f"<!{element['range']}>"
        case "emoji":
            return f":{element['name']}:" + (f":skin-tone-{element['skin_tone']}:" if "skin_tone" in element else "")
        case "date":
            instant = f"{datetime.fromtimestamp(element['timestamp'], UTC):%Y-%m-%d %H:%M} UTC"
            return link(element.get("url"), escape(element.get("fallback") or instant))
    # Links, colours, tags, and references to canvases, files, list items, messages and other apps' objects.
    label = element.get("text") or element.get("label") or element.get("value") or ""
    if label or element.get("url"):
        return link(element.get("url"), escape(label))
    ids = (value for key, value in element.items() if key.endswith(("_id", "_ts", "_channel")))
    return escape(f"[{element.get('type')}: {' '.join(map(str, ids))}]")
