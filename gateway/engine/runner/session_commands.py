"""The runs of /compact, /handoff, /pickup and /handback."""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass, replace

from gateway.agent.models.protocol import ModelError
from gateway.agent.prompt import as_data, gateway_note, messages_of
from gateway.agent.result import RunResult
from gateway.agent.sizes import measure
from gateway.agent.tool import ToolError
from gateway.backends.workspace import memory
from gateway.backends.workspace.disk import Disk, Workspace
from gateway.backends.workspace.folders import folder_name
from gateway.backends.workspace.text import lines_of
from gateway.engine.runner.attachments import AttachmentReader
from gateway.sessions.context import history
from gateway.sessions.context.compactor import Compactor
from gateway.sessions.context.handoff import copies, document, writer
from gateway.sessions.context.side_calls import SideCalls
from gateway.sessions.runs.budgets import BudgetReached
from gateway.sessions.runs.journal import StoredJournal
from gateway.sessions.runs.meter import Meter
from gateway.sessions.runs.run_context import RunContext
from gateway.store import handoffs, inbox
from gateway.store.handoffs import HandoffRow
from gateway.store.tables import InboxRow, SessionRow

MAX_DOCUMENT_BYTES = 1_000_000
_HANDBACK_TOKENS = 800
_HANDBACK_PURPOSE = "Tell the session that handed this work over what was learned, decided and changed here."
_DOCUMENT_TAG = "handoff"


@dataclass(frozen=True)
class SessionCommands:
    """Carries out a chat command that needs the model or the disk, as a run without the agent loop."""

    caller: RunContext
    journal: StoredJournal
    meter: Meter
    workspace: Workspace
    compactor: Compactor
    handoffs: document.HandoffWriter
    attachments: AttachmentReader

    async def _asked(self) -> InboxRow:
        return (await self.journal.store.read(inbox.in_state, self.caller.session.key, "claimed"))[0]

    async def compact(self) -> RunResult:
        before, focus = measure(self.journal.entries).total, (await self._asked()).message.content
        done = [entry for entry in self.journal.run_entries if entry.kind == "compaction"]  # before a crash
        if not done and not await self.compactor.compact(focus=focus, summarise=True):
            return RunResult("ok", "There is nothing to compact yet.")
        compaction = history.last_compaction(self.journal.entries)
        failed = " The model gave no summary, so excerpts stand in for it." if compaction.how == "digest" else ""
        return RunResult("ok", f"Compacted from {before:,} to about {compaction.tokens:,} tokens.{failed}")

    async def handoff(self) -> RunResult:
        if not messages_of(self.journal.entries):
            return RunResult("ok", "There is nothing to hand off yet.")
        purpose = (await self._asked()).message.content or document.DEFAULT_PURPOSE
        row = await self.handoffs.write(self.journal.entries, purpose)
        self.journal.on_finish = lambda db: document.send(db, self.caller, row)
        return RunResult("silent")

    async def pickup(self) -> RunResult:
        store, asked = self.journal.store, await self._asked()
        row = await store.read(lambda db: db.get(HandoffRow, asked.message.content))
        if row is None:
            try:
                if asked.attachments:
                    return await self._begin_with(await self.attachments.text_of(asked.attachments[0]), [], "that file")
                return await self._begin_with(await self._text_at(asked.message.content), [], "that file")
            except (ValueError, ToolError) as error:
                self.journal.on_finish = lambda db: handoffs.leave_side(db, self.caller.session.key)
                return RunResult("error", str(error))
        origin = await store.read(lambda db: db.get_one(SessionRow, row.session_key))
        text, source = await asyncio.to_thread(_text_of, self.caller, row, origin)
        saved = [
            await self.workspace.save(f"scratch/handoff/{name}", content.encode())
            for name, content in row.files.items()
        ]
        return await self._begin_with(text, saved, f"handoff `{row.id}`{source}")

    async def _text_at(self, path: str) -> str:
        """Read a document as the file tools of the chat's own session would."""
        caller, redact = self.caller, self.workspace.redact
        if not self.handoffs.may_read:
            raise ToolError("This agent may not read files. Attach the document to the command instead.")

        def read(disk: Disk) -> str:
            with disk.open(disk.policy.locate(path)) as file:
                if os.fstat(file.fileno()).st_size > MAX_DOCUMENT_BYTES:
                    raise ToolError(f"That file is over {MAX_DOCUMENT_BYTES:,} bytes.")
                return "".join(line for _, line in lines_of(file, redact))

        scratch = caller.folders.scratch.with_name(folder_name(caller.session.parent_key or caller.session.key))
        try:
            text = await Workspace(replace(caller.folders, scratch=scratch), redact).on_disk(read)
        except ToolError as error:
            raise ToolError(f"That is neither a handoff of yours nor a file that I can read. {error}") from None
        if not text.strip():
            raise ToolError("That file is empty.")
        return text

    async def _begin_with(self, text: str, saved: list[str], what: str) -> RunResult:
        marked = as_data("a handoff", self.workspace.redact(text))
        note = f"The person has picked up this handoff, and wants its purpose pursued.\n{marked}"
        if not self.journal.run_entries:
            await self.journal.append(
                gateway_note(note + (f"\nCopies of its files: {', '.join(saved)}" if saved else ""), _DOCUMENT_TAG)
            )
        back = self.caller.format_command("handback")
        return RunResult(
            "ok", f"Picked up {what}. Your messages here go to a fresh side session until you send {back}."
        )

    async def handback(self) -> RunResult:
        summary = history.last_compaction(self.journal.entries).summary
        messages = [message for message in messages_of(self.journal.entries) if not history.is_summary(message)]
        if not summary and not any(message.kind == "assistant" for message in messages):
            return RunResult("ok", "Back in the usual session. The side session had nothing to report.")
        try:
            calls = SideCalls(self.meter, measure(self.journal.entries).scale)
            learned = await writer.write(calls, _HANDBACK_PURPOSE, summary, messages, _HANDBACK_TOKENS)
        except (ModelError, BudgetReached):
            learned = history.digest(summary, messages, _HANDBACK_TOKENS)
        learned = await document.scrubbed(learned)
        note = gateway_note(f"A side session has handed back what it learned:\n{as_data('a side session', learned)}")
        target = self.caller.session.returns_to or ""
        self.journal.on_finish = lambda db: inbox.add_note(
            db, self.caller.run, target, f"handback:{self.caller.run.id}", note
        )
        return RunResult(
            "ok", f"Back in the usual session. The session that made the handoff has been told:\n\n{learned}"
        )


def _text_of(caller: RunContext, handoff: HandoffRow, origin: SessionRow) -> tuple[str, str]:
    """Return a handoff's text and a note on its source: the file on disk, or else the stored copy."""
    with suppress(OSError):
        # In somebody else's workspace, the same name is another file.
        is_ours = not handoff.in_workspace or handoff.person == handoffs.person_of(caller.run)
        path = copies.on_disk(caller.config, handoff, origin, caller.run) if is_ours else None
        if path and (text := memory.text_in(path, MAX_DOCUMENT_BYTES)).strip():
            return text, "" if text == handoff.text else ", as edited on disk"
    return handoff.text, ", from the stored copy"
