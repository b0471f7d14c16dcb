"""Reads the HTML of a canvas or a forwarded e-mail as Markdown, without the ids and styles that would cost tokens."""

import re
from html.parser import HTMLParser

_OPENINGS = {f"h{level}": f"\n{'#' * level} " for level in range(1, 7)} | {"tr": "\n|", "blockquote": "\n> "}
_AROUND = {"s": "~~", "del": "~~", "strike": "~~", "pre": "\n```\n"}
_LINES = {"p", "div", "br", "hr", "ul", "ol", "table", *_OPENINGS} - {"tr", "blockquote"}
_TRACKED = {"ul", "ol", "li", "td", "th", "a", "lnk", "pre", "script", "style"}


def markdown_of(html: str) -> str:
    reader = _Reader()
    reader.feed(html)
    reader.close()
    return "\n".join(line.rstrip() for line in "".join(reader.pieces).splitlines() if line.strip())


class _Reader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._open = dict.fromkeys(_TRACKED, 0)
        self._target: str | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        if tag in self._open:
            self._open[tag] += 1
        if tag == "li":
            box = "[x] " if "checked" in (attributes.get("class") or "").split() else ""
            self.pieces.append(f"\n{'  ' * min(self._open['ul'] + self._open['ol'] - 1, 8)}- {box}")
        elif tag in ("a", "lnk"):
            self._target = attributes.get("href")
        elif tag == "img" and attributes.get("alt"):
            self.pieces.append(f"[image: {attributes['alt']}]")
        else:
            self.pieces.append(" " if tag in ("td", "th") else _OPENINGS.get(tag) or self._mark(tag))

    def handle_endtag(self, tag: str) -> None:
        if self._open.get(tag):
            self._open[tag] -= 1
        if tag in ("ul", "ol", "table"):  # HTML lets items and cells stay open
            self._open |= {"td": 0, "th": 0} if tag == "table" else {"li": self._open["ul"] + self._open["ol"]}
        if tag in ("a", "lnk") and self._target not in (None, self.pieces[-1] if self.pieces else ""):
            self.pieces.append(f" ({self._target})")
        self.pieces.append(" |" if tag in ("td", "th") else self._mark(tag))

    def handle_data(self, data: str) -> None:
        if not self._is_in("script", "style"):
            text = data if self._is_in("pre") else re.sub(r"\s+", " ", data)
            self.pieces.append(text.replace("|", r"\|") if self._is_in("td", "th") else text)

    def _mark(self, tag: str) -> str:
        if tag not in _LINES:
            return _AROUND.get(tag, "")
        return " " if self._is_in("td", "th", "li") else "\n"

    def _is_in(self, *tags: str) -> bool:
        return any(self._open[tag] for tag in tags)
