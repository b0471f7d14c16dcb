"""Finds the names of people and chats, which the store knows only from their messages."""

from dataclasses import dataclass
from functools import cache
from urllib.parse import unquote

from sqlmodel import col, select

from channels.types import Address
from gateway.config import API, TERMINAL, WEB, Config
from gateway.routing import platform_of
from gateway.store import access, inbox, places
from gateway.store.database import Db
from gateway.store.speakers import SpeakerRow
from gateway.store.tables import ArrivalRow, InboxRow, SessionRow

_LOCAL_CHATS = {TERMINAL: "Terminal", WEB: "Dashboard", API: "API"}


@dataclass(frozen=True)
class Named:
    name: str
    """Empty if it is not known."""
    id: str

    def __str__(self) -> str:
        return f"{self.name} ({self.id})" if self.name else self.id


class Names:
    """Looks each name up once for a page."""

    def __init__(self, db: Db, config: Config) -> None:
        self._db, self._config = db, config
        self.person, self.chat, self.audience = cache(self._person), cache(self._chat), cache(self._audience)

    def _person(self, sender: str) -> Named:
        db, (platform, _, user) = self._db, sender.partition(":")
        if platform in (TERMINAL, WEB):
            return Named("Owner", sender)
        theirs = select(col(InboxRow.origin)).join(ArrivalRow, col(ArrivalRow.source_id) == InboxRow.source_id)
        latest = theirs.where(ArrivalRow.sender == sender).order_by(col(ArrivalRow.sent_at).desc()).limit(1)
        if origin := db.exec(latest).first():
            return Named(origin.author.name, sender)
        paired = (row.name for row in access.grant_rows(db, [user]) if platform_of(self._config, row.scope) == platform)
        overheard = select(SpeakerRow.name).where(SpeakerRow.sender == sender).limit(1)
        otherwise = "Owner" if sender in self._config.owner else ""
        return Named(next(paired, "") or db.exec(overheard).first() or otherwise, sender)

    def _chat(self, address: Address) -> Named:
        id = ":".join(filter(None, [address.channel, address.chat, address.thread]))
        if address.channel in _LOCAL_CHATS:
            return Named(_LOCAL_CHATS[address.channel], id)
        origin = inbox.last_origin(self._db, places.current(self._db, address)) or inbox.last_origin(self._db, address)
        if origin is None:
            return Named(self.user(address.channel, address.chat).name, id)
        if origin.kind == "direct":
            return Named(origin.author.name, id)
        return Named(" › ".join(filter(None, [origin.chat_title, address.thread and origin.thread_title])), id)

    def user(self, scope: str, user_id: str) -> Named:
        """Name a person by their id on a channel or a platform."""
        return self.person(f"{platform_of(self._config, scope)}:{user_id}")

    def _audience(self, audience: str) -> Named:
        match audience.split(":"):
            case ["owner"]:
                return Named("Owner’s direct chats", audience)
            case ["direct", channel, user]:
                return Named(self.user(channel, unquote(user)).name, audience)
            case ["group", channel, chat, *thread]:
                address = Address(channel, unquote(chat), unquote(thread[-1]) if thread else None)
                return Named(self.chat(address).name, audience)
        return Named("", audience)

    def session(self, key: str) -> Named:
        """Name a session by its agent and by who can read it."""
        if (session := self._db.get(SessionRow, key)) is None:
            return Named("", key)
        readers = "Owner" if session.audience == "owner" else self.audience(session.audience).name
        kind = {"subagent": "child", "cron": "job", "world": "world", "hook": "hook"}.get(session.kind)
        return Named(" · ".join(filter(None, [readers, session.agent_id, kind])), key)
