"""Turns texts into vectors, with the model that `memory.embeddings` names. An alias's calls are billed."""

import asyncio
import hashlib
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TypeVar
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray
from sqlmodel import col, delete

from gateway.agent.models.catalog import Catalog
from gateway.agent.models.embeddings import estimate
from gateway.agent.models.endpoint import resolve
from gateway.agent.models.entries import Usage
from gateway.agent.models.protocol import ModelError
from gateway.config import Config
from gateway.sessions.context.embeddings.local import LocalModel
from gateway.sessions.runs import budgets
from gateway.store import scopes, usage
from gateway.store.database import Db, Store
from gateway.store.tables import CallRow, RunRow

T = TypeVar("T")
Vectors = NDArray[np.float32]
"""Rows of length 1, so that a product is a cosine."""

_TEXTS_PER_CALL = 32
# Models differ in how near they put unrelated texts, from a cosine of 0 to one of 0.8. These show it.
_UNRELATED = (
    "The committee postponed its vote until the following session.",
    "Granite forms when magma cools slowly underground.",
    "Okay, I will have a look at that later.",
    "Tighten the four bolts in a diagonal order.",
    "She said that the parcel had been left next door.",
    "What is the remainder when you divide by seven?",
    "The empire lost its northern provinces within a century.",
    "I think the second version reads better than the first.",
)


class Embedder:
    """`prepare` must succeed before anything else is used. Calls raise `ModelError` or `BudgetReached`."""

    def __init__(self, config: Config, catalog: Catalog, store: Store | None) -> None:
        """Without a store, as in a check, nothing is billed."""
        self.config, self._catalog, self._store = config, catalog, store
        self._name = config.memory.embeddings or ""
        self._local: LocalModel | None = None
        self._loading, self._preparing, self._computing = asyncio.Lock(), asyncio.Lock(), asyncio.Lock()
        self.model = ""
        """Identifies the vectors that compare with each other. Empty until it is prepared."""
        self.unrelated: Vectors = np.empty((0, 0), np.float32)

    async def load(self) -> None:
        """Load a local model, which may mean downloading it."""
        async with self._loading:
            if self.config.memory.is_local and self._local is None:
                name, folder = self.config.memory.local_model, self.config.path.parent
                self._local = await _in_daemon_thread(lambda: LocalModel(name, folder))

    async def prepare(self) -> None:
        async with self._preparing:
            if not self.model:
                await self.load()
                self.unrelated = await self.embed(_UNRELATED)
                self.model = f"{self._local.digest if self._local else self._digest()}/{self.unrelated.shape[1]}"

    def _digest(self) -> str:
        endpoint = resolve(self._name, self.config)
        return hashlib.sha256(endpoint.origin("chat").encode()).hexdigest()[:12]

    async def embed(self, texts: Sequence[str], run: RunRow | None = None, agent_id: str = "") -> Vectors:
        """Embed texts, at the cost of this agent's run or else of the gateway."""
        found: list[Sequence[float] | Vectors] = []
        if self._local:
            for text in texts:
                async with self._computing:  # for one text only, so that a query doesn't wait for a batch
                    found.append(await asyncio.to_thread(self._local.embed, text))
        else:
            for start in range(0, len(texts), _TEXTS_PER_CALL):
                found += await self._call(texts[start : start + _TEXTS_PER_CALL], run, agent_id)
        if len({*map(len, found), *([self.unrelated.shape[1]] if self.model else [])}) > 1:
            self.model = ""
            raise ModelError("unavailable", f"{self._name} has changed the length of its vectors.")
        vectors = np.array(found, np.float32)
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
        return vectors

    async def _call(self, texts: Sequence[str], run: RunRow | None, agent_id: str) -> list[list[float]]:
        catalog, config, name = self._catalog, self.config, self._name
        if self._store is None:
            return (await catalog.get(name).embed(texts)).vectors
        await catalog.prepare([name])
        expected = estimate(texts, catalog.get(name).facts)
        call = _call_row(config, name, expected, run, agent_id)
        scope = scopes.only("request", call.trigger_id)
        grant = await self._store.write_in(scope, budgets.reserve, config, run, call, budgets.Output())
        if not isinstance(grant, budgets.Grant):
            raise grant or budgets.BudgetReached("Other calls hold what is left of today's budget.")
        try:
            answer = await catalog.get(name).embed(texts)
        except ModelError:
            await self._store.write_in(scope, _record, config, call, None)
            raise
        await self._store.write_in(scope, _record, config, call, answer.usage)
        return answer.vectors


def _call_row(config: Config, model: str, expected: Usage, run: RunRow | None, agent_id: str) -> CallRow:
    """A call's record. It has a run id of its own, because it is no step of the run and may outlast it."""
    own_id = f"embed-{uuid4().hex}"
    payer = {"session_key": "", "session_id": "", "trigger_id": own_id, "audience": "owner", "sender": "gateway"}
    return CallRow(
        **({name: getattr(run, name) for name in payer} if run else payer),
        role=run.role if run else "owner",
        run_id=own_id,
        agent_id=agent_id or config.default_agent.id,
        model=model,
        day=budgets.today(config).isoformat(),
        **expected.model_dump(include={"input_tokens", "cost", "estimated"}),
    )


def _record(db: Db, config: Config, call: CallRow, used: Usage | None) -> None:
    if used is None:
        db.exec(delete(CallRow).where(col(CallRow.id) == call.id))
    else:
        usage.settle(db, call.id, input_tokens=used.input_tokens, cost=used.cost, estimated=used.estimated)
        budgets.warn_if_near(db, config, call)


async def _in_daemon_thread(work: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, but a download that is under way does not hold up the process's exit."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)
