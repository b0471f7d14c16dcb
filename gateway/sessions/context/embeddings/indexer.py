"""Gives passages their vectors, a batch at a time. The store says which lack them, so a restart loses nothing."""

import asyncio
import logging
from collections.abc import Mapping

from gateway.agent.models.protocol import ModelError
from gateway.sessions.context.embeddings import arrays, texts
from gateway.sessions.context.embeddings.embedder import Embedder
from gateway.store.database import Store
from gateway.store.search import vectors
from gateway.util.secrets import Redactor

log = logging.getLogger(__name__)

_PASSAGES_READ = 16
_PIECES_PER_BATCH = 32
_DISCARDED_AT_ONCE = 500


class Indexer:
    def __init__(self, store: Store, embedder: Embedder, redact: Redactor) -> None:
        self._store, self._embedder, self._redact = store, embedder, redact
        self._working = asyncio.Lock()

    async def discard_other_models(self) -> None:
        while stale := await self._store.read(vectors.of_other_models, self._embedder.model, _DISCARDED_AT_ONCE):
            await self._store.write(vectors.discard, stale)

    async def index_batch(self, shelf: int) -> bool:
        """Embed some of the shelf's newest passages that need it, and return whether there were any."""
        async with self._working:
            batch: dict[int, str] = {}
            count, model = 0, self._embedder.model
            for passage, text in (await self._store.read(vectors.pending, shelf, _PASSAGES_READ)).items():
                if (count := count + len(texts.pieces(text))) > _PIECES_PER_BATCH and batch:
                    break
                batch[passage] = text
            if batch:
                await self._store.write(vectors.save, model, await self._embedded(batch))
            return bool(batch)

    async def _embedded(self, batch: Mapping[int, str]) -> list[vectors.Embedded]:
        pieces = {passage: texts.pieces(self._redact(text[: texts.MAX_READ])) for passage, text in batch.items()}
        packed = iter(await self._packed([piece for each in pieces.values() for _, piece in each]))
        embedded = []
        for passage, text in batch.items():
            kept = [(start, vector) for start, _ in pieces[passage] if (vector := next(packed))]
            embedded.append(vectors.Embedded(passage, text, [s for s, _ in kept], b"".join(v for _, v in kept)))
        return embedded

    async def _packed(self, pieces: list[str], tries: int = 2) -> list[bytes]:
        """Each piece's vector. One that the model refuses is empty, so that it doesn't hold up the rest for good."""
        try:
            return arrays.packed(await self._embedder.embed(pieces)) if pieces else []
        except ModelError as error:
            if error.kind not in ("rejected", "overflow", "unavailable"):  # some answer a long text with a 500
                raise
            await self._embedder.embed(["Hello"])  # raises if the fault is not the text's
            if half := len(pieces) // 2:
                return await self._packed(pieces[:half]) + await self._packed(pieces[half:])
            if tries > 1:
                return await self._packed(pieces, tries - 1)
            log.warning("The embedding model refused a piece of a passage, which only its words will find")
            return [b""]
