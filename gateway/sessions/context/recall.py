"""Recall: finds passages that are no longer in the context, for `memory_search` and for each chat message."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from sqlalchemy.util import LRUCache

from gateway.agent.models import tokens
from gateway.agent.models.entries import Message, UserMessage
from gateway.agent.prompt import as_data, spoken_lines
from gateway.backends.workspace import memory
from gateway.config import Config
from gateway.sessions.context import history
from gateway.sessions.runs.run_context import RunContext
from gateway.store import search
from gateway.store.database import Db, Store
from gateway.store.search import Hit
from gateway.store.tables import SessionRow
from gateway.util.secrets import Redactor

MAX_PASSAGES = 3
MAX_TOKENS = 450


class MemoryIndex:
    """Keeps the search index in step with the memory files, which people and commands change too."""

    def __init__(self, store: Store, redact: Redactor) -> None:
        self._store = store
        self._redact = redact
        self._indexed: LRUCache[Path, memory.Stamps] = LRUCache(1000)

    async def refresh(self, caller: RunContext) -> str:
        """Index what has changed in the run's memory folder, and return its MEMORY.md."""
        folder = caller.folders.memory
        stamps = await asyncio.to_thread(memory.stamps, folder)
        if self._indexed.get(folder) != stamps:
            files = await asyncio.to_thread(
                lambda: {name: self._redact(text) for name, text in memory.read_all(folder).items()}
            )
            await self._store.write(search.sync_memory, caller.session.audience, caller.agent.id, files)
            self._indexed[folder] = stamps
        return await asyncio.to_thread(memory.read, folder, memory.MAIN_FILE) if memory.MAIN_FILE in stamps else ""


def passage(config: Config, hit: Hit, query: str, max_tokens: int) -> tuple[str, str]:
    """Return who said a search hit and when, and the excerpt that matches."""
    day = f" on {hit.said_at.astimezone(config.zone):%Y-%m-%d}" if hit.said_at and not hit.source else ""
    chars = max_tokens * len(hit.content) // max(1, tokens.of_text(hit.content))
    who = f"memory/{hit.source}" if hit.source else hit.speaker or "gateway"
    return who + day, search.excerpt(hit.content, query, chars)


def with_recalled(
    db: Db, config: Config, session: SessionRow, message: UserMessage, in_view: str, max_tokens: int
) -> UserMessage:
    """Add the best passages that are not in view yet to the message's preface."""
    hidden = (session.session_id, session.view_from)
    hits = search.recall(
        db, session.audience, message.content, 2 * MAX_PASSAGES, agent_id=session.agent_id, hidden=hidden
    )
    found = (passage(config, hit, message.content, max_tokens // MAX_PASSAGES - 15) for hit in hits)
    new = [said for said in found if said[1] != message.content and not _is_in(said[1], in_view)][:MAX_PASSAGES]
    if not new:
        return message
    recalled = as_data(history.RECALLED, spoken_lines(new))
    return message.model_copy(update={"preface": f"{message.preface}\n{recalled}"})


def _is_in(text: str, in_view: str) -> bool:
    return all(line.strip() in in_view for line in text.splitlines())


def recalled_before(system: str, view: Sequence[Message]) -> str:
    """Return the text that recall need not repeat: the system prompt and the earlier prefaces."""
    return "\n".join([system, *(message.preface for message in view if isinstance(message, UserMessage))])
