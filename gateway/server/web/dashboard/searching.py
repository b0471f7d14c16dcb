"""Searches transcripts for the dashboard, across audiences or within one session."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from math import log

from sqlmodel import func, select

from gateway.server.web.dashboard.page_request import PageRequest
from gateway.store import search
from gateway.store.database import Db
from gateway.store.search.query import parse
from gateway.store.tables import SessionRow
from gateway.util.terms import terms

_HITS = 20
_HITS_IN_SESSION = 100
_AUDIENCES_SEARCHED = 500
_COMPARED = 400
_CHARS_COMPARED = 2000


def everywhere(db: Db, request: PageRequest) -> list[tuple[search.Hit, str]]:
    """Return the best hits, each with an excerpt."""
    words = request.text("q")
    latest = select(SessionRow.audience).group_by(SessionRow.audience).order_by(func.max(SessionRow.updated_at).desc())
    audiences = db.exec(latest.limit(_AUDIENCES_SEARCHED)).all()
    ranked = [pair for audience in audiences for pair in enumerate(search.find(db, audience, words, 2 * _HITS))]
    ranked.sort(key=lambda pair: (pair[0], -pair[1].score))
    best = _best_first([hit for _, hit in ranked[:_COMPARED]], words)[:_HITS]
    return [(hit, search.excerpt(request.redact(hit.content), words, 240)) for hit in best]


def in_session(db: Db, request: PageRequest, session: SessionRow) -> list[int]:
    """Return the ids of the entries that match, best first."""
    if not (words := request.text("q")):
        return []
    hits = search.find(db, session.audience, words, _HITS_IN_SESSION, session_key=session.key)
    return [hit.entry_id for hit in _best_first(hits, words) if hit.entry_id]


def _best_first(hits: Sequence[search.Hit], words: str) -> list[search.Hit]:
    """Rank hits by their own words. The store's scores don't compare between audiences, and credit nearby turns."""
    query = parse(words)
    texts = [
        [
            term.text
            for term in terms(search.excerpt(hit.content, words, _CHARS_COMPARED))
            if term.share or query.only_stop_words
        ]
        for hit in hits
    ]
    held_by = Counter(term for text in texts for term in query.shares.keys() & text)

    def merit(text: list[str]) -> tuple[float, int, float]:
        own = sorted(query.shares.keys() & text)
        covered = sum(query.shares[term] * log(1 + len(hits) / held_by[term]) for term in own)
        return covered, len(set(query.pairs) & set(pairwise(text))), sum(map(text.count, own)) / (len(text) + 10)

    ranked = sorted(zip(map(merit, texts), hits, strict=True), key=lambda pair: pair[0], reverse=True)
    # With none of the words in any text, they were found by their speaker or their date.
    return [hit for (covered, *_), hit in ranked if covered or not held_by]
