"""Works out what a query means for one audience's passages, and keeps their vectors up to date."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from gateway.agent.models.catalog import Catalog
from gateway.agent.models.protocol import ModelError
from gateway.config import Config
from gateway.sessions.context.embeddings import arrays, texts
from gateway.sessions.context.embeddings.embedder import Embedder, Vectors
from gateway.sessions.context.embeddings.indexer import Indexer
from gateway.sessions.runs.budgets import BudgetReached
from gateway.store.database import Store, is_outage
from gateway.store.search import vectors
from gateway.store.search.meaning import Meaning
from gateway.store.tables import RunRow
from gateway.util.secrets import Redactor

log = logging.getLogger(__name__)

T = TypeVar("T")

_POLL_SECONDS = 1
_LONGEST_PAUSE = 60
_REST_SECONDS = 15


class Searcher:
    def __init__(self, config: Config, store: Store, catalog: Catalog, redact: Redactor) -> None:
        self._store, self._redact = store, redact
        self.embedder = Embedder(config, catalog, store)
        self._indexer, self._arrays = Indexer(store, self.embedder, redact), arrays.Arrays(store)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._overdue: set[asyncio.Task[Any]] = set()
        self._rests_until = 0.0
        self.problem: str | None = None
        """Why the model could not be used, until it can again."""

    @property
    def is_resting(self) -> bool:
        """Whether the model is slow or has just failed, so that a turn should not wait for it."""
        return bool(self._overdue) or time.monotonic() < self._rests_until

    async def meaning(
        self,
        text: str,
        audience: str,
        agent_id: str | None,
        seconds: float,
        *,
        session_key: str | None = None,
        run: RunRow | None = None,
        thorough: bool = False,
    ) -> Meaning | None:
        """Compare the query with the passages, or return None if its vector does not come within `seconds`.

        Meanwhile the newest passages are indexed, or with `thorough` as many as there is time for.
        `agent_id` and `session_key` are as in `search.find`, and `run` pays for the query's vector.
        """
        shelves, session = await self._store.read(vectors.shelves_of, audience, agent_id, session_key)
        if not shelves or not text.strip():
            return None
        was_ready = bool(self.embedder.model)
        indexing = self._start(self._index(shelves, thorough))
        asking = self._start(self._query_vector(text, shelves, run, agent_id))
        await asyncio.wait([indexing, asking], timeout=seconds)
        if not asking.done():
            self._overdue.add(asking)
            if was_ready:  # a model that is only loading may be quick afterwards
                self._rests_until = time.monotonic() + _REST_SECONDS
            self._note(f"It did not answer within {seconds:g} s.")
        elif (query := asking.result()) is not None:
            self.problem, self._rests_until = None, 0
            return await self._guarded(self._compare(query, shelves, session))
        return None

    async def _compare(self, query: Vectors, shelves: list[int], session: int | None) -> Meaning:
        blocks = await self._blocks(shelves)
        matches = await asyncio.to_thread(arrays.nearest, blocks, query, self.embedder.unrelated, session)
        return Meaning(matches, not any([await self._store.read(vectors.pending, each, 1) for each in shelves]))

    async def _query_vector(self, text: str, shelves: list[int], run: RunRow | None, agent_id: str | None) -> Vectors:
        await self.embedder.prepare()
        speakers = {name for block in await self._blocks(shelves) for name in block.speakers}
        text = texts.query(self._redact(text), speakers)
        vector: Vectors = (await self.embedder.embed([text], run, agent_id or ""))[0]
        return vector

    async def _blocks(self, shelves: list[int]) -> list[arrays.Block]:
        return await self._arrays.blocks(self.embedder.model, self.embedder.unrelated.shape[1], shelves)

    async def _index(self, shelves: list[int], to_the_end: bool) -> None:
        await self.embedder.prepare()
        await self._indexer.discard_other_models()
        for shelf in shelves:
            while await self._indexer.index_batch(shelf) and to_the_end:
                pass

    async def index(self, audience: str, agent_id: str | None, first_seconds: float) -> bool:
        """Index all of an audience, however long that takes. False if the model's first answer fails or is late."""

        async def is_ready() -> bool:
            await self.embedder.load()
            try:
                await asyncio.wait_for(self.embedder.prepare(), first_seconds)
            except TimeoutError:
                self._note(f"It did not answer within {first_seconds:g} s.")
            return bool(self.embedder.model)

        if ready := bool(await self._guarded(is_ready())):
            shelves, _ = await self._store.read(vectors.shelves_of, audience, agent_id, None)
            await self._guarded(self._index(shelves, to_the_end=True))
        return ready

    async def keep_up(self, is_leader: Callable[[], bool]) -> None:
        """Index new passages for ever, a batch of each shelf in turn. Other processes only get their model ready."""

        async def step() -> float:
            shelves = await self._store.read(vectors.shelves_with_pending) if is_leader() else []
            await (self._index(shelves, to_the_end=False) if is_leader() else self.embedder.prepare())
            return 0 if shelves else _POLL_SECONDS

        after_failure = _POLL_SECONDS
        while True:
            pause = await self._guarded(step())
            after_failure = min(2 * after_failure, _LONGEST_PAUSE) if pause is None else _POLL_SECONDS
            await asyncio.sleep(after_failure if pause is None else pause)

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T | None]:
        """Start work that goes on when its caller stops waiting, so that what was paid for is kept and billed."""
        task = asyncio.create_task(self._guarded(work))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(self._overdue.discard)
        return task

    async def _guarded(self, work: Coroutine[Any, Any, T]) -> T | None:
        try:
            return await work
        except BudgetReached as reached:  # it may be only one person's budget, so the model is not rested
            self._note(str(reached))
        except Exception as error:
            if not isinstance(error, ModelError) and not is_outage(error):
                log.exception("Searching by meaning failed")
            self._note(str(error))
            self._rests_until = time.monotonic() + _REST_SECONDS
        return None

    def _note(self, problem: str) -> None:
        if self.problem is None:
            log.warning("Search goes by words while `memory.embeddings` can't be used. %s", problem)
        self.problem = problem

    async def close(self) -> None:
        for task in (tasks := list(self._tasks)):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
