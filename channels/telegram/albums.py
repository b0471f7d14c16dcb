"""Joins an album's updates into one message. Telegram sends an update for each file, and marks no end.

An album is complete when it has stopped growing. Until then it stays unacknowledged, so every poll brings it again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from channels.telegram.words import Json
from channels.types import Edit, Incoming

QUIET_SECONDS = 1.0
_MAX_FILES = 10
_ALBUMS_KEPT = 200


class Backlog:
    """The updates that have not been acknowledged, grouped into messages."""

    def __init__(self) -> None:
        self._groups: list[list[Json]] = []
        self._stored: set[int] = set()
        self._first_seen: dict[int, float] = {}

    def see(self, updates: Sequence[Json], now: float) -> None:
        """Record the updates that a poll returned."""
        self._first_seen = {each["update_id"]: self._first_seen.get(each["update_id"], now) for each in updates}
        self._stored &= self._first_seen.keys()
        groups: dict[object, list[Json]] = {}
        for update in updates:
            number, album = update["update_id"], _album(update)
            # A file that comes after its album was stored starts a message of its own.
            groups.setdefault((_chat(update), album, number in self._stored) if album else number, []).append(update)
        self._groups = list(groups.values())

    def ready(self, asked_at: float) -> Iterator[list[Json]]:
        """Yield the updates of each complete message. One counts as stored when the caller asks for the next."""
        waiting_chats = set()
        for group in self._groups:
            if group[0]["update_id"] in self._stored:
                continue
            quiet = asked_at - self._first_seen[group[-1]["update_id"]] >= QUIET_SECONDS
            growing = _album(group[0]) and len(group) < _MAX_FILES and not quiet
            if growing or _chat(group[0]) in waiting_chats:
                waiting_chats.add(_chat(group[0]))
            else:
                yield group
                self._stored.update(update["update_id"] for update in group)

    @property
    def is_waiting(self) -> bool:
        return len(self._stored) < len(self._first_seen)

    @property
    def offset(self) -> int:
        """The next poll's offset, which acknowledges all before it. It never falls inside an album."""
        numbers = list(self._first_seen)
        # With nothing to acknowledge it is 0, as ids restart after an idle week.
        offset = next((number for number in numbers if number not in self._stored), numbers[-1] + 1 if numbers else 0)
        for group in reversed(self._groups):
            if group[0]["update_id"] < offset <= group[-1]["update_id"]:
                offset = group[0]["update_id"]
        return offset


class Albums:
    """Joins the parts of albums. It keeps the latest, because an edit brings only the part that changed."""

    def __init__(self) -> None:
        self._parts: dict[tuple[str, str], Sequence[Incoming]] = {}

    def join(self, album: str | None, parts: Sequence[Incoming]) -> Incoming:
        first = parts[0]
        if album is None:
            return first
        key = first.address.chat, album
        if first.edit is None:
            self._parts[key] = parts
            if len(self._parts) > _ALBUMS_KEPT:
                del self._parts[next(iter(self._parts))]
            return _merged(parts)
        known = self._parts.get(key, ())
        if not any(part.message_id == first.message_id for part in known):
            return first
        self._parts[key] = known = [first if part.message_id == first.message_id else part for part in known]
        edit = known[0].edit or Edit(known[0].id, known[0].sent_at)
        return replace(_merged(known), id=first.id, sent_at=first.sent_at, edit=edit)


def _merged(parts: Sequence[Incoming]) -> Incoming:
    """One message with the first part's id, and the captions and files of all parts."""
    return replace(
        parts[0],
        text="\n".join(dict.fromkeys(part.text for part in parts if part.text)),
        command=next((part.command for part in parts if part.command), None),
        mentions_bot=any(part.mentions_bot for part in parts),
        mentions_others=any(part.mentions_others for part in parts),
        attachments=tuple(attachment for part in parts for attachment in part.attachments),
    )


def _album(update: Json) -> str:
    # The gateway joins forwards itself. Held back here, one would come after its comment has been answered.
    return "" if _field(update, "message", "forward_origin") else _field(update, "message", "media_group_id")


def _chat(update: Json) -> str:
    holder = update.get("callback_query") or update
    return _field(holder, "message", "chat", "id") or _field(holder, "edited_message", "chat", "id")


def _field(value: object, *path: str) -> str:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return str(value or "")
