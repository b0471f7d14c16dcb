"""The names under which people were overheard. A quoted line carries only a name, and `erase` is given an id."""

import zlib
from collections.abc import Iterable

from sqlmodel import Field, Text, select

from channels.types import Address
from gateway.store.database import Db
from gateway.store.forgotten import folded
from gateway.store.tables import GroupHistoryRow, Row


class SpeakerRow(Row, table=True):
    sender: str = Field(primary_key=True)
    channel: str = Field(primary_key=True)
    chat: str = Field(primary_key=True)
    name: str = Field(primary_key=True, sa_type=Text)
    line: str = Field(default="", primary_key=True)
    """The checksum of a line that they were quoted with, if somebody else in the chat has the same name."""


def checksum(text: str) -> str:
    return f"{zlib.crc32(folded(text).encode()):x}"


def note(db: Db, address: Address, sender: str, name: str) -> None:
    if db.get(SpeakerRow, (sender, address.channel, address.chat, name, "")) is None:
        db.add(SpeakerRow(sender=sender, channel=address.channel, chat=address.chat, name=name))


def note_lines_of_namesakes(db: Db, address: Address, quoted: Iterable[GroupHistoryRow]) -> None:
    """Record who said each line whose name alone does not tell."""
    here = {"channel": address.channel, "chat": address.chat}
    known = db.exec(select(SpeakerRow.name, SpeakerRow.sender).filter_by(**here, line="")).all()
    for said in quoted:
        if said.sender and any(name == said.name and sender != said.sender for name, sender in known):
            db.merge(SpeakerRow(**here, sender=said.sender, name=said.name, line=checksum(said.text)))
