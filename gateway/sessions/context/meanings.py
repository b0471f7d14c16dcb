"""The way in to search by meaning. While `memory.embeddings` is unset, it loads nothing and does nothing."""

import asyncio
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from gateway.agent.models.catalog import Catalog
from gateway.agent.models.endpoint import resolve
from gateway.config import Config
from gateway.sessions.runs.run_context import RunContext
from gateway.store.database import Store
from gateway.store.search import Meaning
from gateway.store.search.query import parse
from gateway.util.secrets import Redactor

if TYPE_CHECKING:
    from gateway.sessions.context.embeddings.searcher import Searcher

RECALL_SECONDS = 1.5
SEARCH_SECONDS = 4


class Meanings:
    def __init__(self, config: Config, store: Store, catalog: Catalog, redact: Redactor) -> None:
        self._config, self._parts = config, (store, catalog, redact)
        self._searcher: Searcher | None = None

    @property
    def is_on(self) -> bool:
        return bool(self._config.memory.embeddings)

    async def searcher(self) -> "Searcher | None":
        if self.is_on and self._searcher is None:
            module = await asyncio.to_thread(import_module, "gateway.sessions.context.embeddings.searcher")
            if self.is_on and self._searcher is None:
                self._searcher = module.Searcher(self._config, *self._parts)
        return self._searcher

    async def for_recall(self, caller: RunContext, message: str) -> Meaning | None:
        """A chat message's meaning. A turn does not wait for a model that has just failed or been slow."""
        searcher = await self.searcher()
        if searcher is None or searcher.is_resting or parse(message).only_stop_words:
            return None
        return await searcher.meaning(message, caller.session.audience, caller.agent.id, RECALL_SECONDS, run=caller.run)

    async def for_search(self, caller: RunContext, query: str) -> Meaning | None:
        if (searcher := await self.searcher()) is None:
            return None
        audience, agent_id = caller.session.audience, caller.agent.id
        return await searcher.meaning(query, audience, agent_id, SEARCH_SECONDS, run=caller.run, thorough=True)

    async def keep_up(self, is_leader: Callable[[], bool]) -> None:
        """Index in the background, until it is cancelled. Start it again after `follow`."""
        if searcher := await self.searcher():
            await searcher.keep_up(is_leader)

    async def follow(self, config: Config) -> None:
        old, self._config = self._config, config
        if self._searcher:
            self._searcher.embedder.config = config
            name = config.memory.embeddings or ""
            if (old.memory, resolve(name, old)) != (config.memory, resolve(name, config)):
                await self.close()

    async def close(self) -> None:
        searcher, self._searcher = self._searcher, None
        if searcher:
            await searcher.close()
