"""The names under which people were overheard. A quoted line carries only a name, and `erase` is given an id."""

from sqlmodel import Field, SQLModel, Text

from channels.types import Address
from gateway.store.database import Db


class SpeakerRow(SQLModel, table=True):
    __tablename__ = "speaker"

    sender: str = Field(primary_key=True)
    channel: str = Field(primary_key=True)
    chat: str = Field(primary_key=True)
    name: str = Field(primary_key=True, sa_type=Text)


def note(db: Db, address: Address, sender: str, name: str) -> None:
    if db.get(SpeakerRow, (sender, address.channel, address.chat, name)) is None:
        db.add(SpeakerRow(sender=sender, channel=address.channel, chat=address.chat, name=name))
