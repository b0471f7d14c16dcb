"""Keeps the vectors of recently searched shelves in memory, and compares a query with them off the store's thread."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gateway.sessions.context.embeddings.embedder import Vectors
from gateway.store.database import Store
from gateway.store.search import vectors
from gateway.store.search.meaning import Match

_ROWS_PER_BLOCK = 500
_MAX_BYTES = 256 * 2**20
_MATCHES = 300


def packed(embedded: Vectors) -> list[bytes]:
    """Each vector at one byte a number. Only its direction counts, so the scale is not kept."""
    largest = np.maximum(np.abs(embedded).max(axis=1, keepdims=True), 1e-9)
    return [row.tobytes() for row in np.rint(embedded * 127 / largest).astype(np.int8)]


class Block:
    """Consecutive rows of one shelf, as arrays."""

    def __init__(self, rows: Sequence[vectors.Row], width: int) -> None:
        self.count, self.last = len(rows), rows[-1].number
        rows = [row for row in rows if row.vectors]
        self.speakers = {row.speaker for row in rows}
        self.passages = np.array([row.passage for row in rows], np.int64)
        self.sessions = np.array([row.session_shelf or 0 for row in rows], np.int64)
        self.vectors = np.frombuffer(b"".join(row.vectors for row in rows), np.int8).reshape(-1, width)
        self._lengths = np.maximum(np.linalg.norm(self.vectors.astype(np.float32), axis=1), 1)
        self._starts = np.array([start for row in rows for start in json.loads(row.starts)], np.int32)
        self._bounds = np.cumsum([0, *(len(row.vectors) // width for row in rows)])

    def cosines(self, query: Vectors) -> Vectors:
        cosines: Vectors = np.einsum("ij,j->i", self.vectors.astype(np.float32), query) / self._lengths
        return cosines

    def similarities(self, cosines: Vectors) -> Vectors:
        """For each passage, the mean of its whole text's cosine and its nearest piece's."""
        wholes, of_pieces = self._bounds[:-1], cosines.copy()
        of_pieces[wholes[np.diff(self._bounds) > 1]] = -1
        means: Vectors = (cosines[wholes] + np.maximum.reduceat(of_pieces, wholes)) / 2
        return means

    def nearest_start(self, cosines: Vectors, row: int) -> int:
        first, end = self._bounds[row : row + 2]
        return int(self._starts[first + cosines[first:end].argmax()])


@dataclass(frozen=True)
class _Shelf:
    stamp: tuple[int, int]
    blocks: list[Block]


class Arrays:
    """A copy of the store's vectors, which is checked against the store at each use."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._shelves: dict[tuple[str, int], _Shelf] = {}
        """The most recently used is last."""

    async def blocks(self, model: str, width: int, shelves: Sequence[int]) -> list[Block]:
        return [block for shelf in shelves for block in await self._of(model, width, shelf) if len(block.passages)]

    async def _of(self, model: str, width: int, shelf: int) -> list[Block]:
        count, last = stamp = await self._store.read(vectors.stamp, model, shelf)

        async def extended(blocks: list[Block]) -> list[Block]:
            while (after := blocks[-1].last if blocks else 0) < last and (
                rows := await self._store.read(vectors.rows, model, shelf, after, last, _ROWS_PER_BLOCK)
            ):
                blocks.append(await asyncio.to_thread(Block, rows, width))
            return blocks

        known = self._shelves.get((model, shelf), _Shelf((0, 0), []))
        if known.stamp != stamp:
            blocks = await extended([b for b in known.blocks if b.count == _ROWS_PER_BLOCK and b.last <= last])
            if sum(block.count for block in blocks) != count:  # some were removed
                blocks = await extended([])
            known = _Shelf(stamp, blocks)
            self._make_room()
        self._shelves.pop((model, shelf), None)
        self._shelves[model, shelf] = known
        return known.blocks

    def _make_room(self) -> None:
        sizes = {key: sum(block.vectors.nbytes for block in each.blocks) for key, each in self._shelves.items()}
        excess = sum(sizes.values()) - _MAX_BYTES
        for key in list(sizes)[:-2]:  # the last two may be the search's own
            if excess > 0:
                excess -= sizes[key]
                del self._shelves[key]


def nearest(blocks: Sequence[Block], query: Vectors, unrelated: Vectors, session: int | None) -> dict[int, Match]:
    """The passages that are nearest to the query, the nearest first. `session` narrows the transcripts. Blocks."""
    if not blocks:
        return {}
    cosines = [block.cosines(query) for block in blocks]
    similarities = np.concatenate([block.similarities(each) for block, each in zip(blocks, cosines, strict=True)])
    sessions = np.concatenate([block.sessions for block in blocks])
    places = np.flatnonzero((sessions == 0) | (sessions == session)) if session else np.arange(len(sessions))
    baseline = unrelated @ query
    # The unrelated texts stand in for the others in a history that is too short to tell what is usual.
    everything = np.concatenate([similarities[places], baseline])
    leads = (similarities - everything.mean()) / max(everything.std(), 1e-3)
    closeness = (similarities - baseline.mean()) / max(1 - baseline.mean(), 1e-2)
    if len(places) > _MATCHES:
        order = places[np.argpartition(-leads[places], _MATCHES)]
        places = order[:_MATCHES]
        leads -= max(0, leads[order[_MATCHES]])  # or there would be a step between the last one and the rest
    firsts = np.cumsum([0, *(len(block.passages) for block in blocks)])
    matches = {}
    for place in places[np.argsort(-leads[places])]:
        at = int(firsts.searchsorted(place, "right")) - 1
        block, row = blocks[at], place - firsts[at]
        start = block.nearest_start(cosines[at], row)
        matches[int(block.passages[row])] = Match(max(0.0, float(leads[place])), float(closeness[place]), start)
    return matches
