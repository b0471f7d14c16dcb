"""An HTML mail as the plain text that its client could have sent, with `>` before what it quotes."""

import re
from collections.abc import Mapping

from lxml import etree

_PARAGRAPHS = {"p", "h1", "h2", "h3", "h4", "h5", "h6", "table", "pre"}
_BLOCKS = {"div", "tr", "li", "ul", "ol", "dt", "dd", "blockquote", "hr", "section", "article", *_PARAGRAPHS}
_UNSEEN = {"style", "script", "title", "xml"}
_STRUCK = {"s", "del", "strike"}
_MAX_DEPTH = 10


def text_of(html: str) -> str:
    parser = etree.HTMLParser(target=_Reader(), encoding="utf-8", huge_tree=True)
    return str(etree.fromstring(html.encode(errors="replace") or b" ", parser))


class _Reader:
    """A target for lxml's parser. Python's own takes minutes over a few kB of broken tags."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._line: list[str] = []
        self._marker = ""
        self._quotes: list[bool] = []  # for each open blockquote, whether it quotes, or only indents
        self._lists: list[int | None] = []  # the next number of each open list
        self._link: tuple[str, list[str]] | None = None
        self._is_unseen = self._in_pre = self._is_tight = False

    def start(self, tag: str, given: Mapping[str, str]) -> None:
        if tag in _BLOCKS or tag == "br":
            self._end_line(even_if_empty=tag == "br")
        if tag in _UNSEEN or tag == "body":
            self._is_unseen = tag != "body"
        elif tag == "blockquote":
            self._quotes.append(not re.search(r"border: ?none", given.get("style", "")))
        elif tag in ("ul", "ol"):
            self._lists.append(int(start) if re.fullmatch(r"\d{1,6}", start := given.get("start", "1")) else 1)
            self._lists[-1] = self._lists[-1] if tag == "ol" else None
        elif tag == "li":
            self._start_item()
        elif tag in ("td", "th") and self._line:
            self._line.append(" | ")
        elif tag == "a" and given.get("href", "").startswith(("http://", "https://")):
            self._link = given["href"], []
        elif tag == "img":
            source = given.get("src", "")
            self._line.append(f"[{source}]" if source.startswith("cid:") else given.get("alt", ""))
        elif tag in _STRUCK:
            self._line.append("~~")
        elif tag == "pre":
            self._in_pre = True
        elif tag == "p":  # Outlook makes a paragraph of each line
            self._is_tight = "Mso" in given.get("class", "") or bool(self._marker)

    def end(self, tag: str) -> None:
        if tag in _BLOCKS:
            self._end_line()
        if tag in _PARAGRAPHS and not (tag == "p" and self._is_tight):
            self._end_line(even_if_empty=True)
        if tag in _UNSEEN:
            self._is_unseen = False
        elif tag == "blockquote":
            del self._quotes[-1:]
        elif tag in ("ul", "ol"):
            del self._lists[-1:]
        elif tag == "a" and self._link:
            (url, label), self._link = self._link, None
            if "".join(label).strip().rstrip("/") not in (url.rstrip("/"), url.partition("//")[2].rstrip("/")):
                self._line.append(f" <{url}>")
        elif tag in _STRUCK:
            self._line.append("~~")
        elif tag == "pre":
            self._in_pre = False

    def data(self, data: str) -> None:
        if self._is_unseen:
            return
        if self._link:
            self._link[1].append(data)
        for number, text in enumerate(data.split("\n") if self._in_pre else [re.sub(r"[ \t\n]+", " ", data)]):
            if number:
                self._end_line(even_if_empty=True)
            if not self._in_pre and (not self._line or self._line[-1].endswith(" ")):
                text = text.lstrip(" ")
            self._line += filter(None, [text])

    def close(self) -> str:
        self._end_line()
        return re.sub(r"\n{3,}", "\n\n", "\n".join(self._lines)).strip("\n")

    def _end_line(self, *, even_if_empty: bool = False) -> None:
        text, self._line = "".join(self._line).replace("\xa0", " ").replace("\ufeff", ""), []
        if text or even_if_empty:
            line = "> " * sum(self._quotes[:_MAX_DEPTH]) + self._marker + text
            self._lines.append(line if text == "-- " else line.rstrip())
            self._marker = ""

    def _start_item(self) -> None:
        number = self._lists[-1] if self._lists else None
        self._marker = "  " * len(self._lists[1:_MAX_DEPTH]) + ("- " if number is None else f"{number}. ")
        if number is not None:
            self._lists[-1] = number + 1
