"""How far each chat has been read, and which threads to look into after a gap.

Saved as `since` (the first start), `listed` (when the bot's chats were last listed), `was:<id>` (a chat's first id),
`chat:<id>` (a floor, then the timestamps above it that are done),
`thread:<chat>:<ts>` or `seen:<chat>:<ts>` (a tracked thread's last message),
and `read:<chat>:<ts>` (how far a thread's history was read while it was above the chat's floor, and when).
"""

import asyncio
import logging
import time
from collections.abc import Collection
from decimal import Decimal

from channels.protocol import Host

log = logging.getLogger(__name__)

# Slack's events can overtake each other, so the floor stays this many seconds behind the newest message.
OVERLAP = 60
MAX_THREADS = {"thread": 200, "seen": 100}


def is_channel(chat: str) -> bool:
    """Whether it can have a history from before the bot was in it, unlike a direct chat."""
    return not chat.startswith("D")


class Cursors:
    def __init__(self, host: Host, state: dict[str, str]) -> None:
        self._host = host
        self._state = state
        self._unsaved: dict[str, str | None] = {}
        self._saving = asyncio.Lock()

    @classmethod
    async def load(cls, host: Host) -> "Cursors":
        state = await host.load_state()
        if "since" not in state:
            state["since"] = f"{time.time():.6f}"
            await host.save_state({"since": state["since"]})
        return cls(host, state)

    def floor(self, chat: str) -> Decimal:
        """The timestamp up to which the chat and its threads have been read in full."""
        return Decimal(self._marks(chat)[0])

    def is_done(self, chat: str, ts: str) -> bool:
        return ts in self._marks(chat)[1:]

    def last_active(self, chat: str) -> Decimal:
        return Decimal(self._marks(chat)[-1])

    def advance(self, chat: str, done: Collection[str]) -> None:
        """Record these messages as stored, and raise the floor. Nothing before them may be unread."""
        floor, *earlier = self._marks(chat)
        marks = sorted({*earlier, *done}, key=Decimal)
        new_floor = max(Decimal(floor), min(Decimal(marks[-1]), Decimal(int(time.time()))) - OVERLAP)
        self._set(f"chat:{chat}", " ".join([str(new_floor), *(ts for ts in marks if Decimal(ts) > new_floor)]))
        for key in [key for key in self._state if key.startswith(f"read:{chat}:")]:
            if Decimal(self._state[key].split()[0]) <= new_floor:
                self._set(key, None)
        # Old threads are dropped only here: dropping one during a gap would lose its unread replies.
        for pool, limit in MAX_THREADS.items():
            for key in self._newest_first(f"{pool}:")[limit:]:
                if key.startswith(f"{pool}:{chat}:"):
                    self._set(key, None)

    def skip_to(self, chat: str, ts: Decimal) -> None:
        """Raise the floor to when the bot was let into the chat."""
        floor, *done = self._marks(chat)
        if ts > Decimal(floor):
            self._set(f"chat:{chat}", " ".join([str(ts), *(mark for mark in done if Decimal(mark) > ts)]))

    def note_listed(self, chats: Collection[str], at: float) -> None:
        """Record that the bot was in no other channel at this time, so that none is read from before it."""
        for chat in filter(is_channel, chats):
            self._set(f"chat:{chat}", " ".join(self._marks(chat)))
        self._set("listed", f"{at:.6f}")

    def first_id(self, chat: str) -> str:
        return self._state.get(f"was:{chat}", chat)

    def new_id(self, chat: str) -> str | None:
        return next((key[4:] for key, old in self._state.items() if old == chat and key.startswith("was:")), None)

    def earlier_reader(self, chat: str, timestamps: Collection[str]) -> str | None:
        """The private channel in which one of this unread chat's messages was read before, under that channel's id."""
        if len(self._marks(chat)) > 1 or f"was:{chat}" in self._state:
            return None
        others = [key[5:] for key in self._state if key.startswith("chat:G") and key[5:] != chat]
        return next((old for old in others if {*self._marks(old)[1:], *self.threads(old)} & {*timestamps}), None)

    def move(self, old: str, new: str) -> None:
        """Give a chat's cursors to its new id. A repeat changes nothing."""
        if f"was:{new}" in self._state:
            return
        floor, *done = self._marks(old)
        self._set(f"chat:{new}", " ".join([floor, *sorted({*done, *self._marks(new)[1:]}, key=Decimal)]))
        self._set(f"chat:{old}", None)
        self._set(f"was:{new}", old)
        for key in [key for key in self._state if f":{old}:" in key]:
            self._set(key.replace(old, new), self._state[key])
            self._set(key, None)

    def threads(self, chat: str) -> list[str]:
        """The chat's tracked threads: the bot's own first, then the others, each by latest activity."""
        return [key.rpartition(":")[2] for pool in MAX_THREADS for key in self._newest_first(f"{pool}:{chat}:")]

    def read_up_to(self, chat: str, thread: str) -> Decimal:
        return Decimal(self._reading(chat, thread)[0])

    def read_at(self, chat: str, thread: str) -> float:
        return float(self._reading(chat, thread)[1])

    def note_read(self, chat: str, thread: str, up_to: Decimal) -> None:
        """Record how far a thread was read, so that an interrupted catch-up can resume before the floor moves."""
        self._set(f"read:{chat}:{thread}", f"{up_to} {time.time():.3f}")

    def track(self, chat: str, thread: str, ts: str, *, ours: bool) -> None:
        """Remember a thread's last message. The bot's threads have their own pool, so others can't push them out."""
        pool = "thread" if ours or f"thread:{chat}:{thread}" in self._state else "seen"
        if pool == "thread":
            self._set(f"seen:{chat}:{thread}", None)
        key = f"{pool}:{chat}:{thread}"
        self._set(key, max(ts, self._state.get(key, ts), key=Decimal))

    async def save(self) -> None:
        """Save the changes, or keep them for the next save. A failure only causes repeats after a restart."""
        async with self._saving:
            changes, self._unsaved = self._unsaved, {}
            if not changes:
                return
            try:
                await self._host.save_state(changes)
            except Exception as error:
                log.warning("Could not save Slack's cursors: %s", error)
                self._unsaved = changes | self._unsaved

    def _marks(self, chat: str) -> list[str]:
        start = max(self._state["since"], self._state.get("listed", "0") if is_channel(chat) else "0", key=Decimal)
        return self._state.get(f"chat:{chat}", start).split()

    def _reading(self, chat: str, thread: str) -> list[str]:
        return self._state.get(f"read:{chat}:{thread}", "0 0").split()

    def _newest_first(self, prefix: str) -> list[str]:
        keys = [key for key in self._state if key.startswith(prefix)]
        return sorted(keys, key=lambda key: Decimal(self._state[key]), reverse=True)

    def _set(self, key: str, value: str | None) -> None:
        if self._state.get(key) == value:
            return
        self._unsaved[key] = value
        if value is None:
            del self._state[key]
        else:
            self._state[key] = value
