"""Shares out `maxConcurrentRuns`, so that no guest, group or hook takes it all and the owner always has a slot."""

import asyncio
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from sqlmodel import select

from gateway.store import inbox
from gateway.store.database import Db
from gateway.store.envelope import UserTurn
from gateway.store.tables import InboxRow, WorkRow

_URGENT = "urgent"


@dataclass(frozen=True)
class Claimant:
    """The guest and group whose shares of the slots a run counts against."""

    guest: str | None = None
    group: str | None = None
    is_urgent: bool = False
    """The owner or an admin has written, and waits for the answer."""

    @classmethod
    def of(cls, work: WorkRow) -> "Claimant":
        if work.role != "guest" and work.from_person:
            return cls(is_urgent=True)
        return cls(work.sender if work.role == "guest" else None, work.audience if work.in_group else None)


UNKNOWN = Claimant()
"""Stands for a claimant who was not looked up. Until the run is claimed, its slot may be anybody's."""


def claimant_of(db: Db, session_key: str) -> Claimant:
    """The claimant of a session's oldest work, or an urgent one if the owner's message waits behind it."""
    waiting = [Claimant.of(row) for row in inbox.in_state(db, session_key, "pending", "claimed", "taken")]
    return max(waiting, key=lambda each: each.is_urgent, default=Claimant())


def urgent_sessions(db: Db) -> list[str]:
    pending = select(InboxRow.session_key).where(InboxRow.state == "pending", InboxRow.triggered_by(UserTurn))
    return list(db.exec(pending.where(InboxRow.role != "guest")))


@dataclass(eq=False)
class Slot:
    claimant: Claimant


class Slots:
    """The slots for concurrent runs, and the sessions that wait for one.

    A guest may take a slot while they hold fewer than are free, and a group while it holds fewer than twice that.
    So one guest gets at most half, the next half of the rest, and somebody who holds none needs only one to be free.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._held: set[Slot] = set()
        self.waiting: dict[str, tuple[Claimant, asyncio.Future[Slot]]] = {}
        """The sessions that wait for a slot, by key, in the order of asking."""

    @property
    def is_roomy(self) -> bool:
        """Whether anybody would get a slot, so that there is no need to look up the claimant."""
        return 2 * len(self._held) < self._size and not self.waiting

    def resize(self, size: int) -> None:
        """Change the number of slots. When it shrinks, those who hold a slot keep it until they are done."""
        self._size = size
        self._hand_out()

    def try_take(self, claimant: Claimant) -> Slot | None:
        return self._new(claimant) if self._fits(claimant, self._shares()) else None

    async def take(self, key: str, claimant: Claimant) -> Slot:
        if slot := self.try_take(claimant):
            return slot
        turn: asyncio.Future[Slot] = asyncio.get_running_loop().create_future()
        self.waiting[key] = claimant, turn
        try:
            return await turn
        except asyncio.CancelledError:
            if self.waiting.pop(key, None) is None:
                self.release(turn.result())
            raise

    def prioritise(self, keys: Collection[str]) -> None:
        for key in self.waiting.keys() & keys:
            self.waiting[key] = Claimant(is_urgent=True), self.waiting[key][1]
        self._hand_out()

    def reassign(self, slot: Slot, claimant: Claimant) -> None:
        slot.claimant = claimant
        self._hand_out()

    def release(self, slot: Slot) -> None:
        self._held.remove(slot)
        self._hand_out()

    def _new(self, claimant: Claimant) -> Slot:
        self._held.add(slot := Slot(claimant))
        return slot

    def _hand_out(self) -> None:
        """Give free slots to waiting sessions in order, skipping those that already have their share."""
        shares = self._shares() if self.waiting else Counter()
        for key, (claimant, turn) in list(self.waiting.items()):
            if not turn.done() and self._fits(claimant, shares):
                del self.waiting[key]
                turn.set_result(self._new(claimant))
                shares = self._shares()

    def _shares(self) -> Counter[str | None]:
        """Count the slots held by each guest and group. The owner's and admins' are under None."""
        held = [slot.claimant for slot in self._held]
        shares = Counter([*(each.guest for each in held), *(each.group for each in held if each.group)])
        shares[_URGENT] = sum(each.is_urgent for each in held)
        return shares

    def _fits(self, claimant: Claimant, shares: Counter[str | None]) -> bool:
        free = self._size - len(self._held)
        if claimant.is_urgent:
            return shares[_URGENT] < self._size
        if claimant.guest is None and not shares[None]:  # the owner's children and jobs always move on
            return True
        unknown = sum(slot.claimant is UNKNOWN for slot in self._held)
        own, group = (shares[name] + unknown if name else 0 for name in (claimant.guest, claimant.group))
        return own < free and group < 2 * free
