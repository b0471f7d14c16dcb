"""Replies for Telegram: plain text with entities beside it, and for a part with a table, a rich message too."""

from collections.abc import Sequence
from dataclasses import replace

from channels.render.blocks import CODE, Block, Run, Style, emboldened, is_visible, units
from channels.render.cut import into_parts
from channels.render.layout import placed, plain
from channels.render.read import read
from channels.telegram.rich import rich_message, share_of_blocks
from channels.types import Entity, Part

LIMIT = 4096
MAX_ENTITIES = 100


def split(markdown: str) -> list[Part]:
    return into_parts(
        read(markdown), _write, LIMIT, lambda part: max(len(part.entities) / MAX_ENTITIES, share_of_blocks(part))
    )


class _Message:
    def __init__(self) -> None:
        self.texts: list[str] = []
        self.length = 0
        self.entities: list[Entity] = []
        self._latest: dict[tuple[str, str | None], int] = {}

    def add(self, text: str, kinds: Sequence[Entity] = ()) -> None:
        """Append text under these entities, lengthening those that end here."""
        length = units(text)
        for kind in kinds:
            index = self._latest.get((kind.type, kind.url))
            if index is not None and (last := self.entities[index]).offset + last.length == self.length:
                self.entities[index] = replace(last, length=last.length + length)
            elif is_visible(text):
                self._latest[kind.type, kind.url] = len(self.entities)
                self.entities.append(replace(kind, offset=self.length, length=length))
        self.texts.append(text)
        self.length += length


def _write(blocks: Sequence[Block]) -> Part:
    message = _Message()
    for block, separator, first, rest in placed(blocks, "•"):
        quote = [Entity("blockquote", 0, 0)] if block.quoted else []
        message.add(separator, quote)
        message.add(first, quote)
        if block.code:
            message.add(block.header + block.text, [Entity("pre", 0, 0, language=block.language or None)])
            continue
        for run in emboldened(block.runs) if block.heading else block.runs:
            message.add(run.text.replace("\n", "\n" + rest), [*quote, *map(_entity, _allowed_styles(run))])
    entities = sorted(message.entities, key=lambda entity: (entity.offset, -entity.length))
    return Part("".join(message.texts), plain(blocks), tuple(entities), rich_message(blocks))


def _allowed_styles(run: Run) -> Sequence[Style]:
    """The run's styles that Telegram takes together. Code takes no other, and a link matters more than the font."""
    if CODE not in run.styles:
        return run.styles
    return run.styles[:-1] if any(style.url for style in run.styles) else [CODE]


def _entity(style: Style) -> Entity:
    return Entity("text_link", 0, 0, url=style.url) if style.url else Entity(style.name, 0, 0)
