"""Which thread a mail is in, and what a reply needs in order to join it."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from email.message import Message

from channels.protocol import PERSONAL_STATE
from channels.types import Address

_MESSAGE_ID = re.compile(r"<[!-;=?-~]{1,500}>")
_OURS = re.compile(r"<baton\.[\w-]+(?:\.(?P<thread>[0-9a-f]{12}))?@")
_MAX_REFERENCES = 20


def digest(*texts: str) -> str:
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()


def thread_id(sender: str, root: str) -> str:
    return digest(sender, root)[:12]


def ids_in(header: str | None) -> list[str]:
    return _MESSAGE_ID.findall(header or "")


def ancestors(mail: Message) -> list[str]:
    """The ids of the mails that it follows, oldest first."""
    return list(dict.fromkeys([*ids_in(mail["References"]), *ids_in(mail["In-Reply-To"])[:1]]))


def own_message_id(key: str, address: Address, bot: str) -> str:
    """The same on every attempt. It names the thread, since some clients send back no other id."""
    return f"<{'.'.join(filter(None, ['baton', key, address.thread]))}@{bot.partition('@')[2]}>"


def is_ours(message_id: str) -> bool:
    return bool(_OURS.match(message_id))


@dataclass(frozen=True)
class Thread:
    subject: str
    references: list[str]
    """Its first mail, and those that lead to the latest one received."""

    def followed_by(self, subject: str, ids: list[str]) -> "Thread":
        known = list(dict.fromkeys([*(each for each in self.references if each not in ids[1:]), *ids]))
        return Thread(subject, known[:1] + known[1:][-_MAX_REFERENCES:])


class Threads:
    """Every sender's threads, as kept in the channel's state. No sender's ids lead into another's."""

    def __init__(self, state: Mapping[str, str]) -> None:
        self._by_sender: dict[str, dict[str, Thread]] = {}
        for key, value in state.items():
            if key.startswith(PERSONAL_STATE):
                sender, _, id = key.removeprefix(PERSONAL_STATE).rpartition(":")
                self._by_sender.setdefault(sender, {})[id] = Thread(**json.loads(value))

    def get(self, sender: str, id: str | None) -> Thread | None:
        return self._by_sender.get(sender, {}).get(id or "")

    def find(self, sender: str, ids: list[str]) -> str:
        """The thread of a mail, given the ids of its ancestors and then its own."""
        if named := [match["thread"] for each in ids if (match := _OURS.match(each)) and match["thread"]]:
            return named[-1]
        known, wanted = self._by_sender.get(sender, {}), set(ids)
        joined = (id for id, thread in known.items() if not wanted.isdisjoint(thread.references))
        return next(joined, None) or thread_id(sender, ids[0])

    def add(self, sender: str, id: str, subject: str, ids: list[str]) -> dict[str, str]:
        """Note a mail, and return the change to the state."""
        thread = (self.get(sender, id) or Thread("", [])).followed_by(subject, ids)
        self._by_sender.setdefault(sender, {})[id] = thread
        return {f"{PERSONAL_STATE}{sender}:{id}": json.dumps(asdict(thread))}
