"""Recall: finds passages that are no longer in the context, for `memory_search` and for each chat message."""

import asyncio
from collections.abc import Sequence, Set
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

from sqlalchemy.util import LRUCache
from sqlmodel import func, select

from gateway.agent.models import tokens
from gateway.agent.models.entries import Message, UserMessage
from gateway.agent.prompt import as_data, spoken_lines
from gateway.backends.workspace import memory
from gateway.backends.workspace.folders import private_workspace
from gateway.config import Config
from gateway.sessions.context import history, outdated
from gateway.sessions.context.meanings import Meanings
from gateway.sessions.runs.run_context import RunContext
from gateway.store import bulk, scopes, search
from gateway.store.database import Db, Store
from gateway.store.search import Hit, Meaning, memory_index
from gateway.store.tables import EntryRow, SessionRow
from gateway.util.secrets import Redactor
from gateway.util.text import well_formed

MAX_PASSAGES = 3
MAX_TOKENS = 450


async def index_files(
    store: Store, audience: str, agent_id: str, folder: Path, redact: Redactor, unchanged: Set[str] = frozenset()
) -> None:
    """Make the index match a memory folder, in short transactions. Files that are `unchanged` are not read."""

    def plan(db: Db) -> list[memory_index.Step]:
        # `baton erase` may have taken one out of the index, or a part of it.
        skipped = unchanged & {
            name for name, digest in memory_index.digests(db, audience, agent_id).items() if digest.isalnum()
        }
        names = {well_formed(name): name for name in memory.stamps(folder)}
        files = {shown: redact(memory.read(folder, name)) for shown, name in names.items() if shown not in skipped}
        return memory_index.plan(db, audience, agent_id, files, skipped & names.keys())

    scope = scopes.of_audience(audience, ("memory",))  # all audiences' passages are numbered in one series
    while True:
        batches = memory_index.batches(await bulk.scan(store, plan))
        with suppress(memory_index.Overtaken):
            return await bulk.Pace(store).write_each(
                batches, lambda db, batch: memory_index.apply(db, audience, agent_id, batch), scope
            )


class MemoryIndex:
    """Keeps the search index in step with the memory files, which people and commands change too."""

    def __init__(self, store: Store, redact: Redactor, meanings: Meanings) -> None:
        self.meanings = meanings
        self._store = store
        self._redact = redact
        self._indexed: LRUCache[Path, memory.Stamps] = LRUCache(1000)
        self._locks = WeakValueDictionary[Path, asyncio.Lock]()

    async def refresh(self, caller: RunContext) -> str:
        """Index what has changed in the run's memory folder, and return its MEMORY.md."""
        folder, place = caller.folders.memory, (caller.session.audience, caller.agent.id)
        async with self._locks.setdefault(folder, asyncio.Lock()):
            stamps = await asyncio.to_thread(memory.stamps, folder)
            if (before := self._indexed.get(folder)) != stamps:
                # Most chats have no memory, and are not to wait for a thread that scans.
                if bool(stamps) or bool(await self._store.read(memory_index.digests, *place)):
                    unchanged = {name for name, _ in stamps.items() & (before or {}).items()}
                    await index_files(self._store, *place, folder, self._redact, unchanged)
                self._indexed[folder] = stamps
        return await asyncio.to_thread(memory.read, folder, memory.MAIN_FILE, -1) if memory.MAIN_FILE in stamps else ""

    async def search(self, caller: RunContext, query: str, limit: int, max_tokens: int) -> list[tuple[str, str]]:
        """Search the run's audience and memory, and return each hit as `passage` does."""
        await self.refresh(caller)
        meaning, session = await self.meanings.for_search(caller, query), caller.session

        def find(db: Db) -> list[tuple[str, str]]:
            # The question that is being answered would match best, and bring its neighbours with it.
            first = db.exec(select(func.min(EntryRow.id)).where(EntryRow.run_id == caller.run.id)).one()
            hidden = (session.session_id, first) if first else None
            hits = search.find(
                db, session.audience, query, limit, agent_id=caller.agent.id, hidden=hidden, meaning=meaning
            )
            sifted = outdated.sift(caller.folders.memory, hits, keep_talk=True)
            return [passage(caller.config, hit, query, max_tokens, mark) for hit, mark in sifted]

        return await bulk.scan(self._store, find)


def passage(config: Config, hit: Hit, query: str, max_tokens: int, mark: str = "") -> tuple[str, str]:
    """Return who said a search hit and when, and the excerpt that matches."""
    day = f" on {hit.said_at.astimezone(config.zone):%Y-%m-%d}" if hit.said_at and not hit.source else ""
    chars = max_tokens * len(hit.content) // max(1, tokens.of_text(hit.content))
    who = f"memory/{hit.source}" if hit.source else hit.speaker or "gateway"
    return who + day, mark + search.excerpt(hit.content, query, chars, hit.start)


def recalled(
    db: Db, config: Config, session: SessionRow, text: str, max_tokens: int, meaning: Meaning | None
) -> list[tuple[str, str]]:
    """Return the passages that a message clearly calls for, as `passage` does. This searches and reads a file."""
    hidden = (session.session_id, session.view_from)
    hits = search.recall(
        db, session.audience, text, 2 * MAX_PASSAGES, agent_id=session.agent_id, hidden=hidden, meaning=meaning
    )
    sifted = outdated.sift(private_workspace(config, session.audience, session.agent_id).with_name("memory"), hits)
    return [passage(config, hit, text, max_tokens // MAX_PASSAGES - 15, mark) for hit, mark in sifted]


def with_recalled(message: UserMessage, found: Sequence[tuple[str, str]], in_view: str) -> UserMessage:
    """Add the best passages that are not in view yet to the message's preface."""
    new = [said for said in found if said[1] != message.content and not _is_in(said[1], in_view)][:MAX_PASSAGES]
    if not new:
        return message
    block = as_data(history.RECALLED, spoken_lines(new))
    return message.model_copy(update={"preface": f"{message.preface}\n{block}"})


def _is_in(text: str, in_view: str) -> bool:
    return all(line.strip() in in_view for line in text.splitlines())


def recalled_before(system: str, view: Sequence[Message]) -> str:
    """Return the text that recall need not repeat: the system prompt and the earlier prefaces."""
    return "\n".join([system, *(message.preface for message in view if isinstance(message, UserMessage))])
