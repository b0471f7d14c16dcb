"""Condenses the older lines of a full MEMORY.md. It is a run in a session of its own, so no chat waits for it."""

import asyncio
import hashlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from gateway.agent.models import tokens
from gateway.agent.prompt import as_data, gateway_note, prompt_beside
from gateway.agent.result import RunResult
from gateway.agent.sizes import MEMORY_TOKENS, Sizes
from gateway.backends.workspace import facts, memory
from gateway.sessions.context import forget
from gateway.sessions.context.side_calls import SideCalls
from gateway.sessions.runs.budgets import today
from gateway.sessions.runs.journal import StoredJournal
from gateway.sessions.runs.meter import Meter
from gateway.sessions.runs.run_context import RunContext
from gateway.store import inbox
from gateway.store.database import Db
from gateway.store.envelope import Fold
from gateway.store.tables import CHAT_KINDS
from gateway.util.clock import now
from gateway.util.secrets import Redactor
from gateway.util.terms import terms

log = logging.getLogger(__name__)

SESSION_KIND = "memory"
_PROMPT = prompt_beside(__file__, "consolidation")
_NEWEST_LINES = 50
_MAX_READ_TOKENS = 30_000
_MIN_KNOWN_WORDS = 0.6
"""The share of an answer's words that must be in the file. Below it, the model has refused or made things up."""


def _limit(meter: Meter) -> int:
    return Sizes(meter.caller.agent.compaction, meter.window).extra(MEMORY_TOKENS)


async def _text_if_full(meter: Meter) -> str:
    text = await asyncio.to_thread(memory.read, meter.caller.folders.memory, memory.MAIN_FILE, -1)
    return text if tokens.of_text(text.strip()) > _limit(meter) else ""


async def queue_if_full(journal: StoredJournal, meter: Meter, at_start: str | None) -> None:
    """Have a chat's run queue a consolidation as it ends, on its own budget. `at_start` is MEMORY.md as it read it."""
    may_have_written = any(entry.kind in ("result", "flush", "compaction") for entry in journal.run_entries)
    if at_start is not None and not may_have_written and tokens.of_text(at_start) <= _limit(meter):
        return
    caller = meter.caller
    is_theirs = caller.session.kind in CHAT_KINDS and not caller.run.is_guest_among_others
    if is_theirs and (text := await _text_if_full(meter)):
        journal.on_finish = lambda db: _queue(db, caller, text)


def _queue(db: Db, caller: RunContext, text: str) -> None:
    def digest(text: str) -> str:
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    agent_id, audience = caller.agent.id, caller.session.audience
    key = f"{SESSION_KIND}:{digest(f'{agent_id} {audience}')}"
    # One try a day for each state of the file, or a model that keeps failing would be paid after every message.
    if inbox.by_source(db, source_id := f"{key}:{today(caller.config)}:{digest(text)}") is None:
        inbox.open_session(db, key, agent_id=agent_id, kind=SESSION_KIND, audience=audience).archive_at = now()
        envelope = replace(caller.run.envelope, session_key=key, trigger=Fold())
        inbox.add(db, inbox.new_row(envelope, source_id, gateway_note("consolidate")))


async def consolidate(meter: Meter, redact: Redactor) -> RunResult:
    caller, calls, limit = meter.caller, SideCalls(meter), _limit(meter)

    async def is_forgetting() -> bool:
        return bool(await meter.store.read(forget.waiting, caller.session.key))

    if await is_forgetting() or not (text := await _text_if_full(meter)):
        return RunResult("silent")
    items = facts.items(text)
    backwards = items[::-1]
    # The newest stay word for word, and some room is left, so that the next fact doesn't fill the file again.
    kept = max(_fitting(backwards, limit * 2 // 5), _fitting(backwards[:_NEWEST_LINES], limit * 4 // 5), 1)
    older, newest = items[:-kept], "".join(items[-kept:])
    room = min(limit * 2 // 5, limit * 9 // 10 - tokens.of_text(newest))
    readable = _fitting(older[::-1], min(_MAX_READ_TOKENS, await calls.window() // 2))
    if room <= 0 or not readable:
        return RunResult("silent")
    parts = {"the older facts": "".join(older[-readable:]), "the newest facts, which stay": newest}
    given = "\n".join(as_data(name, redact(part).strip()) for name, part in parts.items())
    answer = await calls.text(_PROMPT.format(words=room // 2), given)
    condensed = [item for item in facts.items(answer) if facts.is_listed(item)]
    condensed = condensed[: _fitting(condensed, room)]
    if not _is_drawn_from(given, "".join(condensed)):
        return RunResult("error", "The model's answer was not a list of its facts.")
    folder, day = caller.folders.memory, today(caller.config)
    if not await is_forgetting() and await asyncio.to_thread(facts.condense, folder, text, older, condensed, day):
        log.info("%s: %s lines of MEMORY.md became %s", caller.session.audience, len(older), len(condensed))
    return RunResult("silent")


def _fitting(items: Sequence[str], max_tokens: int) -> int:
    """How many of the first items fit."""
    sizes = accumulate(map(tokens.of_text, items))
    return next((count for count, size in enumerate(sizes) if size > max_tokens), len(items))


def _is_drawn_from(source: str, answer: str) -> bool:
    known, words = {term.text for term in terms(source)}, [term.text for term in terms(answer) if term.share]
    return bool(words) and sum(word in known for word in words) >= _MIN_KNOWN_WORDS * len(words)
