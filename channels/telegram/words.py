"""A message's words as Markdown, from its text and entities or from the blocks of a rich message."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from telegram import User

Json = dict[str, Any]

_MARKS = {
    "bold": "**{}**",
    "italic": "*{}*",
    "underline": "<u>{}</u>",
    "strikethrough": "~~{}~~",
    "spoiler": "||{}||",
    "marked": "=={}==",
    "subscript": "<sub>{}</sub>",
    "superscript": "<sup>{}</sup>",
}
_TARGETS = ("url", "email_address", "phone_number")
_MAX_SPAN = 20
_MAX_REPEATED_CHARS = 40
_BLOCKS = ("pre", "blockquote", "expandable_blockquote", "pullquote")
# Telegram lets neither character into a text. They stand for the bot's mention, and for a line break if there is none.
_CUT, _OWN_LINE = "\0", "\1"


class Words:
    """Reads one message. With `me`, the bot's mention is taken out and noted.

    With `bare`, only struck-out words keep their marks, so that a command pasted as bold or as code still works.
    """

    def __init__(self, message: Json, me: "User | None" = None, *, bare: bool = False) -> None:
        self.mentions_bot = self.mentions_others = False
        self.media: list[Json] = []
        """The blocks of a rich message that hold a file or a map."""
        self._me, self._bare = me, bare
        if rich := message.get("rich_message"):
            text = self._blocks(rich.get("blocks", ()))
        else:
            entities = message.get("entities") or message.get("caption_entities") or ()
            text = self._inline(_nested(message.get("text") or message.get("caption") or "", entities))
        buttons = (button for row in message.get("reply_markup", {}).get("inline_keyboard", ()) for button in row)
        text += "".join(f"\n{button['text']} ({button['url']})" for button in buttons if "url" in button)
        self.text = re.sub(f"\n?{_OWN_LINE}+\n?", "\n", re.sub(f" ?{_CUT}", "", text)).strip()

    def _inline(self, node: Any) -> str:
        if isinstance(node, list):
            return "".join(map(self._inline, node))
        if not isinstance(node, dict):
            return node or ""
        kind, text = node.get("type"), self._inline(node.get("text") or node.get("alternative_text"))
        if kind in ("mention", "text_mention"):
            return self._mention(node, text)
        if kind == "mathematical_expression":
            return f"${node['expression']}$"
        if kind == "date_time":
            return f"{text} ({datetime.fromtimestamp(node['unix_time'], UTC):%Y-%m-%d %H:%M} UTC)"
        if target := next((node[key] for key in _TARGETS if node.get(key)), None):
            return text if text == target else f"{text} ({target})"
        if self._bare and kind != "strikethrough":
            return text
        return f"{_OWN_LINE}{_marked(node, text)}{_OWN_LINE}" if kind in _BLOCKS else _marked(node, text)

    def _mention(self, node: Json, text: str) -> str:
        name = node.get("username") or text.removeprefix("@")
        if me := self._me:
            if node["user"]["id"] == me.id if "user" in node else name.lower() == (me.username or "").lower():
                self.mentions_bot = True
                return _CUT
            self.mentions_others = True
        return f"@{name}"

    def _blocks(self, blocks: Sequence[Json], gap: str = "\n\n") -> str:
        return gap.join(filter(None, map(self._block, blocks)))

    def _block(self, block: Json) -> str:
        kind, caption = block.get("type", ""), block.get("caption")
        if kind == "table":
            body = "\n".join(self._table(block["cells"]))
        elif kind == "list":
            body = "\n".join(map(self._item, block["items"]))
        elif kind == "mathematical_expression":
            body = f"$${block['expression']}$$"
        elif kind == "divider":
            body = "---"
        elif kind in block or kind == "map":
            self.media.append(block)
            body = f"[{kind.replace('_', ' ')}]"
        else:
            inner = self._inline(block.get("summary") or block.get("text")), self._blocks(block.get("blocks", ()))
            body = "\n".join(filter(None, inner))
            body = f"{'#' * block.get('size', 1)} {body}" if kind == "heading" else _marked(block, body)
        credit = self._inline((caption if isinstance(caption, dict) else block).get("credit"))
        lines = (body, self._inline(caption), credit and f"— {credit}")
        return "\n".join(filter(None, lines))

    def _item(self, item: Json) -> str:
        box = ("[x] " if item.get("is_checked") else "[ ] ") if item.get("has_checkbox") else ""
        return f"{item.get('label') or '-'} {box}" + self._blocks(item.get("blocks", ()), "\n").replace("\n", "\n  ")

    def _table(self, rows: Sequence[Sequence[Json]]) -> Iterator[str]:
        """A merged cell is repeated wherever it reaches, a long one as a ditto mark, so that columns stay in line."""
        grid: list[dict[int, str]] = [{} for _ in rows]
        for number, row in enumerate(rows):
            column = 0
            for cell in row:
                while column in grid[number]:
                    column += 1
                text = self._inline(cell.get("text")).replace("|", r"\|").replace("\n", "<br>")
                across = range(column, column + min(cell.get("colspan") or 1, _MAX_SPAN))
                for reached in grid[number : number + (cell.get("rowspan") or 1)]:
                    reached.update(dict.fromkeys(across, text if len(text) <= _MAX_REPEATED_CHARS else "″"))
                grid[number][column] = text
        width = max((column + 1 for cells in grid for column in cells), default=0)
        for number, cells in enumerate(grid):
            yield f"| {' | '.join(cells.get(column, '') for column in range(width))} |"
            if number == 0:
                yield "|" + " --- |" * width


def _nested(text: str, entities: Sequence[Json]) -> list[Any]:
    """A text and its entities as a tree, in the shape of a rich message's text. Offsets count UTF-16 units."""
    units = text.encode("utf-16-le", "replace")
    # Of entities over the same words, a block is outermost, and then come the marks.
    waiting = sorted(
        entities,
        key=lambda each: (each["offset"], -each["length"], each["type"] not in _BLOCKS, each["type"] not in _MARKS),
    )

    def read(start: int, end: int) -> Iterator[Any]:
        while waiting and waiting[0]["offset"] < end:
            entity = waiting.pop(0)
            first = max(entity["offset"], start)
            last = max(first, min(entity["offset"] + entity["length"], end))
            yield units[2 * start : 2 * first].decode("utf-16-le", "replace")
            yield {**entity, "text": list(read(first, last))}
            start = last
        yield units[2 * start : 2 * end].decode("utf-16-le", "replace")

    return list(read(0, len(units) // 2))


def _marked(node: Json, text: str) -> str:
    """The text in the marks of its node's type."""
    kind, core = node.get("type"), text.strip(f" \n{_CUT}")
    if not core:
        return text
    ticks = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    match kind:
        case "code":
            return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"
        case "pre":
            fence = max(ticks, "```")
            return f"{fence}{node.get('language', '')}\n{text.rstrip()}\n{fence}"
        case _ if kind in _BLOCKS:
            return "> " + re.sub(f"\n?{_OWN_LINE}+\n?|\n", "\n> ", text.strip(f"\n{_OWN_LINE}"))
    return text.replace(core, _MARKS[kind].format(core), 1) if kind in _MARKS else text
