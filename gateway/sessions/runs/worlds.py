"""Worlds: state that agents share. A world's transcript is its latest snapshot and the updates since.

Members append in their own transactions, so the store's order is the one total order. A world that the config
does not declare is made by its first update, and belongs to that audience.
"""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace

from pydantic import ValidationError

from gateway.agent.models import tokens
from gateway.agent.models.entries import Compaction, Entry, UserMessage
from gateway.agent.prompt import as_data, gateway_note, messages_of, spoken_lines
from gateway.agent.result import RunResult
from gateway.agent.tool import ToolError
from gateway.config import Config, World
from gateway.sessions.runs.run_context import RunContext
from gateway.store import inbox, transcript
from gateway.store.database import Db
from gateway.store.envelope import Envelope, Fold
from gateway.store.tables import SessionRow, WorkRow, new_id
from gateway.util.clock import now

log = logging.getLogger(__name__)

MAX_UNDECLARED_SHOWN = 3
"""A message comes with the state of this many undeclared worlds: those that changed last."""


def name_of(key: str) -> str:
    """The key by which tools know a world. An undeclared one is stored with a suffix, as each audience has its own."""
    return ":".join(key.split(":")[:4])


def by_key(config: Config, key: str) -> World | None:
    """The settings of the world that is stored under this key. An undeclared one has the defaults."""
    if key != name_of(key):
        return _with_defaults(name_of(key))
    return next((world for world in config.worlds if world.key == key), None)


def _with_defaults(name: str) -> World | None:
    match name.split(":"):
        case ["agent", agent_id, "world", id]:
            try:
                return World(id=id, agent_id=agent_id)
            except ValidationError:
                raise ToolError("A world's name is up to 64 letters, digits, '-' and '_'.") from None
    return None


def open_to(db: Db, caller: RunContext) -> list[SessionRow]:
    """The worlds that a run may use: declared ones, whose rows may not be stored yet, and its audience's own."""
    declared = {
        world.key: db.get(SessionRow, world.key)
        or SessionRow(key=world.key, agent_id=world.agent_id, kind="world", audience=f"world:{world.id}")
        for world in caller.config.worlds
        if caller.agent.id in (world.agent_id, *world.members) and (world.public or caller.session.audience == "owner")
    }
    own = inbox.worlds_of(db, caller.session.audience)
    return [*declared.values(), *(session for session in own if name_of(session.key) not in declared)]


def new_undeclared(caller: RunContext, name: str, agent_ids: Collection[str]) -> SessionRow | None:
    """A new world of the run's audience, or None if `name` is declared, or is not that of a world of these agents."""
    world = _with_defaults(name)
    if world is None or world.agent_id not in agent_ids or by_key(caller.config, name):
        return None
    return SessionRow(key=f"{name}:{new_id()}", agent_id=world.agent_id, kind="world", audience=caller.session.audience)


def snapshot_of(entries: Sequence[Entry]) -> str:
    return entries[0].summary if entries and isinstance(entries[0], Compaction) else ""


def updates_of(entries: Sequence[Entry]) -> list[str]:
    updates = (message for message in messages_of(entries) if isinstance(message, UserMessage))
    return [spoken_lines([(update.name or "", update.content)]) for update in updates]


def state_text(entries: Sequence[Entry], max_tokens: int) -> str:
    """Render a world's snapshot and updates within `max_tokens`, leaving out the oldest updates if need be."""
    snapshot, updates = tokens.clipped(snapshot_of(entries), max_tokens // 2), updates_of(entries)
    room, shown = max_tokens - tokens.of_text(snapshot) - 20, 0
    while shown < len(updates) and (room := room - tokens.of_text(updates[-1 - shown]) - 1) >= 0:
        shown += 1
    gap = [f"({len(updates) - shown} updates left out; sessions_history has them)"] if shown < len(updates) else []
    return "\n".join(filter(None, [snapshot, *gap, *updates[len(updates) - shown :]])) or "(empty)"


def notes(
    db: Db, caller: RunContext, tags_in_view: Collection[str], max_tokens: int, *, refresh: bool
) -> list[UserMessage]:
    """The state of each world that is not in view or, with `refresh`, has changed since it was shown."""
    said, sessions = [], open_to(db, caller)
    undeclared = [session for session in sessions if session.audience == caller.session.audience]
    for session in sessions:
        world = by_key(caller.config, session.key)
        if world is None or session in undeclared[MAX_UNDECLARED_SHOWN if refresh else 0 :]:
            continue
        if not refresh and any(tag.startswith(f"{world.key}@") for tag in tags_in_view):
            continue
        rows = transcript.conversation_rows(db, session)
        share = max_tokens // min(len(undeclared), MAX_UNDECLARED_SHOWN) if session in undeclared else max_tokens
        if (tag := f"{world.key}@{rows[-1].id if rows else 0}") not in tags_in_view:
            state = as_data("a world", state_text([row.entry for row in rows], min(world.max_state_tokens, share)))
            said.append(gateway_note(f"The shared state {world.key} now. Add to it with sessions_send.\n{state}", tag))
    return said


def update(db: Db, caller: RunContext, session: SessionRow, text: str) -> None:
    world = by_key(caller.config, session.key)
    assert world is not None
    if tokens.of_text(text) > world.max_state_tokens // 2:
        raise ToolError(f"An update may have about {world.max_state_tokens // 2} tokens, half of maxStateTokens.")
    transcript.append(db, session, None, UserMessage(content=text, name=caller.agent.id, sent_at=now()))
    _fold_if_due(db, world, session, caller.run)


def is_due(world: World, entries: Sequence[Entry]) -> bool:
    updates = updates_of(entries)
    size = tokens.of_text(snapshot_of(entries)) + sum(tokens.of_text(update) + 1 for update in updates) + 20
    return len(updates) >= world.epoch_turns or (bool(updates) and size > world.max_state_tokens)


def _fold_if_due(db: Db, world: World, session: SessionRow, work: WorkRow) -> None:
    """Queue a fold if one is due. It is billed to the trigger of the update that made it due."""
    if not inbox.is_busy(db, session.key) and is_due(world, transcript.conversation(db, session)):
        principal = replace(work.principal, audience=session.audience)
        envelope = Envelope(session.key, work.address, principal, work.lineage, Fold())
        inbox.add(db, inbox.new_row(envelope, f"fold:{new_id()}", gateway_note("fold")))


def folded(db: Db, config: Config, work: WorkRow, result: RunResult) -> None:
    if not result.succeeded:
        log.warning("%s could not be folded, and the next update tries again: %s", work.session_key, result.text)
    elif world := by_key(config, work.session_key):
        _fold_if_due(db, world, db.get_one(SessionRow, work.session_key), work)
