"""markdown-it's inline tokens as styled runs of text."""

from collections.abc import Iterator, Sequence

from markdown_it.token import Token

from channels.render.blocks import BOLD, CODE, Run, Style, is_visible, text_of
from channels.render.links import followable

_EMPHASIS = {"strong": BOLD, "em": Style("italic"), "s": Style("strikethrough")}


class InlineReader:
    def __init__(self, source_length: int) -> None:
        self.addresses: set[str] = set()
        """Every link target met so far."""
        # One long definition that is referred to thousands of times must not multiply the reply.
        self._allowance = 4 * source_length + 20_000

    def read(self, tokens: Sequence[Token] | None) -> tuple[Run, ...]:
        return tuple(run for run in self._runs(iter(tokens or ()), ()) if run.text)

    def _runs(self, tokens: Iterator[Token], styles: tuple[Style, ...]) -> Iterator[Run]:
        """Read to the end of the tokens, or of the link that they are in."""
        stack = [styles]
        for token in tokens:
            styles = stack[-1]
            if token.type == "link_close":
                return
            if token.type == "link_open":
                yield from self._link(token, tokens, styles)
            elif token.type == "image":
                yield from self._link(token, iter(token.children or ()), styles)
            elif token.nesting == 1:
                stack.append(styles if _EMPHASIS[token.tag] in styles else (*styles, _EMPHASIS[token.tag]))
            elif token.nesting == -1:
                stack.pop()
            elif token.type == "code_inline":
                yield Run(token.content, (*styles, CODE))
            else:
                yield Run("\n" if token.tag == "br" else token.content.replace("\r", "\n"), styles)

    def _link(self, token: Token, label_tokens: Iterator[Token], styles: tuple[Style, ...]) -> Iterator[Run]:
        address = str(token.attrs.get("href") or token.attrs.get("src") or "")
        title = str(token.attrs.get("title", ""))
        self._allowance -= len(address) + len(title)
        if self._allowance < 0 and address in self.addresses:
            address = title = ""
        self.addresses.add(address)
        url = None if any(style.url for style in styles) else followable(address)
        label_styles = (*styles, Style("link", url)) if url else styles
        label = list(self._runs(label_tokens, label_styles))
        if not is_visible(text_of(label)):
            label = [Run(address, label_styles)]
        yield from label
        if address and not url and text_of(label) not in (address, address.removeprefix("mailto:")):
            yield Run(f" ({address})", styles)
        if title:
            yield Run(f" ({title})", styles)
