"""What /compact, /handoff, /pickup and /handback do once it is their turn."""

import asyncio
from contextlib import suppress

from gateway.agent.models.protocol import ModelError
from gateway.agent.prompt import as_data, gateway_note, messages_of
from gateway.agent.result import RunResult
from gateway.backends.workspace import memory
from gateway.engine.runner.attachments import text_of
from gateway.sessions.context import history
from gateway.sessions.context.compactor import Compactor
from gateway.sessions.context.handoff import copies, document, writer
from gateway.sessions.context.side_calls import SideCalls
from gateway.sessions.context.sizes import measure
from gateway.sessions.runs.budgets import BudgetReached
from gateway.sessions.runs.journal import StoredJournal
from gateway.sessions.runs.run_context import RunContext
from gateway.store import handoffs, inbox
from gateway.store.handoffs import HandoffRow
from gateway.store.tables import InboxRow, SessionRow
from gateway.tools import files

MAX_DOCUMENT_BYTES = 1_000_000
_HANDBACK_TOKENS = 800
_HANDBACK_PURPOSE = "Tell the session that handed this work over what was learned, decided and changed here."
_DOCUMENT_TAG = "handoff"


async def _asked(caller: RunContext) -> InboxRow:
    return (await caller.services.store.read(inbox.in_state, caller.session.key, "claimed"))[0]


async def compact(caller: RunContext, journal: StoredJournal) -> RunResult:
    before, focus = measure(journal.entries).total, (await _asked(caller)).message.content
    done = [entry for entry in journal.run_entries if entry.kind == "compaction"]  # before a crash
    if not done and not await Compactor(caller, journal, caller.tool_context()).compact(focus=focus, summarise=True):
        return RunResult("ok", "There is nothing to compact yet.")
    compaction = history.last_compaction(journal.entries)
    failed = " The model gave no summary, so excerpts stand in for it." if compaction.how == "digest" else ""
    return RunResult("ok", f"Compacted from {before:,} to about {compaction.tokens:,} tokens.{failed}")


async def handoff(caller: RunContext, journal: StoredJournal) -> RunResult:
    if not messages_of(journal.entries):
        return RunResult("ok", "There is nothing to hand off yet.")
    purpose = (await _asked(caller)).message.content or document.DEFAULT_PURPOSE
    row = await document.save(caller, await document.compose(caller, journal.entries, purpose))
    journal.on_finish = lambda db: document.send(db, caller, row)
    return RunResult("silent")


def _text_of(caller: RunContext, handoff: HandoffRow, origin: SessionRow) -> tuple[str, str]:
    """The file as it is on disk, or else the stored copy."""
    with suppress(OSError):
        # In somebody else's workspace, the same name is another file.
        is_ours = not handoff.in_workspace or handoff.person == handoffs.person_of(caller.run)
        path = copies.on_disk(caller.config, handoff, origin, caller.run) if is_ours else None
        if path and (text := memory.text_in(path, MAX_DOCUMENT_BYTES)).strip():
            return text, "" if text == handoff.text else ", as edited on disk"
    return handoff.text, ", from the stored copy"


async def pickup(caller: RunContext, journal: StoredJournal) -> RunResult:
    store, asked = caller.services.store, await _asked(caller)
    if asked.attachments:
        try:
            return await _begin_with(caller, journal, await text_of(caller, asked.attachments[0]), [], "that file")
        except ValueError as error:
            journal.on_finish = lambda db: handoffs.leave_side(db, caller.session.key)
            return RunResult("error", str(error))
    row = await store.read(lambda db: db.get_one(HandoffRow, asked.message.content))
    origin = await store.read(lambda db: db.get_one(SessionRow, row.session_key))
    text, source = await asyncio.to_thread(_text_of, caller, row, origin)
    saved = [
        await files.save(caller.tool_context(), f"scratch/handoff/{name}", content.encode(errors="replace"))
        for name, content in row.files.items()
    ]
    return await _begin_with(caller, journal, text, saved, f"handoff `{row.id}`{source}")


async def _begin_with(caller: RunContext, journal: StoredJournal, text: str, saved: list[str], what: str) -> RunResult:
    marked = as_data("a handoff", caller.services.redact(text))
    note = f"The person has picked up this handoff, and wants its purpose pursued.\n{marked}"
    if not journal.run_entries:
        await journal.append(
            gateway_note(note + (f"\nCopies of its files: {', '.join(saved)}" if saved else ""), _DOCUMENT_TAG)
        )
    back = caller.format_command("handback")
    return RunResult("ok", f"Picked up {what}. Your messages here go to a fresh side session until you send {back}.")


async def handback(caller: RunContext, journal: StoredJournal) -> RunResult:
    summary = history.last_compaction(journal.entries).summary
    messages = [message for message in messages_of(journal.entries) if not history.is_summary(message)]
    if not summary and not any(message.kind == "assistant" for message in messages):
        return RunResult("ok", "Back in the usual session. The side session had nothing to report.")
    try:
        calls = SideCalls(caller, measure(journal.entries).scale)
        learned = await writer.write(calls, _HANDBACK_PURPOSE, summary, messages, _HANDBACK_TOKENS)
    except (ModelError, BudgetReached):
        learned = history.digest(summary, messages, _HANDBACK_TOKENS)
    learned = await document.scrubbed(learned)
    note = gateway_note(f"A side session has handed back what it learned:\n{as_data('a side session', learned)}")
    target = caller.session.returns_to or ""
    journal.on_finish = lambda db: inbox.add_note(db, caller.run, target, f"handback:{caller.run.id}", note)
    return RunResult("ok", f"Back in the usual session. The session that made the handoff has been told:\n\n{learned}")
