"""A message's HTML as Markdown, for what its plain body leaves out."""

import re
from dataclasses import dataclass, field
from html.parser import HTMLParser
from urllib.parse import unquote

_PILL = re.compile(r"https://matrix\.to/#/(@[^/?]+)(?:\?.*)?|matrix:u/([^/?]+)(?:\?.*)?")
_STRUCK = ("del", "s", "strike")
_MARKS = {"b": "**", "strong": "**", "i": "*", "em": "*", "code": "`"} | dict.fromkeys(_STRUCK, "~~")
_BLOCKS = ("p", "div", "ul", "ol", "table", "details", "summary", "caption")
_MAX_DEPTH = 100


@dataclass
class _Element:
    tag: str
    attributes: dict[str, str | None]
    pieces: list[str] = field(default_factory=list)
    items: int = 0


class Formatted(HTMLParser):
    def __init__(self, html: str, body: str) -> None:
        super().__init__()
        self.pills: dict[str, str] = {}
        """The label of each person who is mentioned, by their id. In `text`, they stand as that label."""
        self.says_more = False
        """It has a link's target, struck-out words or a table that the plain body lacks."""
        self._body, self._open = body, [_Element("", {})]
        try:
            self.feed(html)
            self.close()
        except AssertionError:  # what older Pythons raise for a broken declaration
            self._open, self.says_more = self._open[:1], False
        while len(self._open) > 1:
            self._close_last()
        self.text = "".join(self._open[0].pieces).strip()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in ("br", "hr", "img"):
            self._open[-1].pieces.append({"br": "\n", "hr": "\n---\n"}.get(tag) or dict(attrs).get("alt") or "")
        elif len(self._open) < _MAX_DEPTH:
            self._open.append(_Element(tag, dict(attrs)))

    def handle_endtag(self, tag: str) -> None:
        while any(each.tag == tag for each in self._open) and self._close_last() != tag:
            pass

    def handle_data(self, data: str) -> None:
        if data.strip() or "\n" not in data or self._is_in("pre"):
            self._open[-1].pieces.append(data)

    def _is_in(self, tag: str) -> bool:
        return any(each.tag == tag for each in self._open)

    def _close_last(self) -> str:
        element = self._open.pop()
        if element.tag != "mx-reply" and not self._is_in("mx-reply"):  # older apps' copy of the message replied to
            self._open[-1].pieces.append(self._written(element, "".join(element.pieces)))
        return element.tag

    def _written(self, element: _Element, text: str) -> str:
        tag, parent = element.tag, self._open[-1]
        self.says_more |= (tag in _STRUCK and "~~" not in self._body) or (tag == "table" and "|" not in self._body)
        match tag:
            case "a":
                return self._link(text, element.attributes.get("href") or "")
            case "pre":
                return f"\n```\n{text.rstrip()}\n```\n"
            case "blockquote":
                return "\n> " + text.strip().replace("\n", "\n> ") + "\n"
            case "li":
                start, parent.items = parent.attributes.get("start") or "", parent.items + 1
                number = (int(start[:9]) if start.isdecimal() else 1) + parent.items - 1
                return (f"{number}. " if parent.tag == "ol" else "- ") + text.strip().replace("\n", "\n  ") + "\n"
            case "td" | "th":
                return f"| {text.strip()} "
            case "tr":
                return f"{text}|\n"
            case "h1" | "h2" | "h3" | "h4" | "h5" | "h6":
                return f"\n{'#' * int(tag[1])} {text}\n"
        mark = "" if self._is_in("pre") else _MARKS.get(tag, "")
        return f"\n{text.strip()}\n" if tag in _BLOCKS else f"{mark}{text}{mark}"

    def _link(self, label: str, url: str) -> str:
        if pill := _PILL.fullmatch(unquote(url)):
            self.pills[pill[1] or f"@{pill[2]}"] = label
            return label
        self.says_more |= url not in self._body
        return f"[{label}]({url})" if url not in ("", label) else label
