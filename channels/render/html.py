"""Blocks as HTML. Nothing in it is an image, so no address is fetched."""

from collections.abc import Sequence
from html import escape
from itertools import groupby, zip_longest

from channels.render.blocks import RULE, Block, Cell, Run, Table, spans, text_of, with_tables

_TAGS = {"bold": "strong", "italic": "em", "strikethrough": "del", "code": "code"}


def write(blocks: Sequence[Block]) -> str:
    return "".join(_table(each) if isinstance(each, Table) else _quoted(each) for each in with_tables(blocks))


def _quoted(blocks: Sequence[Block]) -> str:
    stretches = ((quoted, _lists(list(group))) for quoted, group in groupby(blocks, lambda block: block.quoted))
    return "".join(f"<blockquote>{html}</blockquote>" if quoted else html for quoted, html in stretches)


def _lists(blocks: Sequence[Block]) -> str:
    written: list[str] = []
    lists: list[tuple[int, str, int]] = []  # the depth, tag and last number of each list that is open
    for block in blocks:
        tag, number = ("ol", int(block.marker[:-1])) if block.marker[:1].isdigit() else ("ul", 0)
        sibling = (block.depth, tag, number - (tag == "ol"))
        # A list that skips a number starts anew, or the app would count on by itself.
        while lists and (lists[-1][0] > block.depth or (block.marker and lists[-1][0] == block.depth)):
            if block.marker and lists[-1] == sibling:
                break
            written.append(f"</li></{lists.pop()[1]}>")
        if block.marker:
            if lists and lists[-1] == sibling:
                lists.pop()
                written.append("</li>")
            else:
                written.append(f'<ol start="{number}">' if tag == "ol" else "<ul>")
            lists.append((block.depth, tag, number))
        written.append(f"<li>{_inline(block.runs)}" if block.marker else _block(block))
    return "".join([*written, *(f"</li></{tag}>" for _, tag, _ in reversed(lists))])


def _block(block: Block) -> str:
    if block.code:
        language = f' class="language-{escape(block.language)}"' if block.language else ""
        return f"<pre><code{language}>{escape(block.header + block.text, quote=False)}</code></pre>"
    tag = f"h{block.heading}" if block.heading else "p"
    return "<hr>" if block.text == RULE else f"<{tag}>{_inline(block.runs)}</{tag}>"


def _table(table: Table) -> str:
    def row(cells: Sequence[Cell], tag: str) -> str:
        filled = (f"<{tag}>{_inline(cell or ())}</{tag}>" for cell, _ in zip_longest(cells, table.head))
        return f"<tr>{''.join(filled)}</tr>"

    body = "".join(row(cells, "td") for cells in table.rows)
    return f"<table><thead>{row(table.head, 'th')}</thead><tbody>{body}</tbody></table>"


def _inline(runs: Sequence[Run]) -> str:
    written = []
    for style, inner in spans(runs):
        if style is None:
            written.append(escape(text_of(inner), quote=False).replace("\n", "<br>"))
        elif style.url:
            written.append(f'<a href="{escape(style.url)}">{_inline(inner)}</a>')
        else:
            written.append(f"<{_TAGS[style.name]}>{_inline(inner)}</{_TAGS[style.name]}>")
    return "".join(written)
