"""Composes a handoff document and sends it to the chat."""

import asyncio
import logging
import secrets
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from channels.types import Button, File
from gateway.agent.models import tokens
from gateway.agent.models.entries import Entry
from gateway.agent.models.protocol import ModelError
from gateway.agent.prompt import messages_of, spoken_lines
from gateway.agent.sizes import measure
from gateway.backends import skills
from gateway.backends.workspace.disk import Workspace
from gateway.backends.workspace.tree import Tree, in_git_thread
from gateway.sessions.context import history, recall
from gateway.sessions.context.handoff import pointers, writer
from gateway.sessions.context.side_calls import SideCalls
from gateway.sessions.runs.budgets import BudgetReached
from gateway.sessions.runs.meter import Meter
from gateway.sessions.runs.run_context import RunContext
from gateway.store import bulk, handoffs, outbox, pins, search
from gateway.store.database import Db, Store
from gateway.store.handoffs import HandoffRow

log = logging.getLogger(__name__)

DEFAULT_PURPOSE = "Go on with the work of this conversation."
MAX_TOKENS = 2500


@dataclass(frozen=True)
class Document:
    text: str
    copies: dict[str, str]


async def scrubbed(text: str) -> str:
    """Redact secrets and personal details. The patterns are slow to compile, so they load on first use."""
    return str(await asyncio.to_thread(lambda: import_module("gateway.sessions.context.redaction").scrub(text)))


def _section(title: str, items: Sequence[str]) -> str:
    bullets = [item if item.startswith("- ") else f"- {item}" for item in items]
    return "\n".join([f"## {title}", "", *bullets]) if bullets else ""


@dataclass(frozen=True)
class HandoffWriter:
    """Writes a session's handoff documents. The session's context is left as it was."""

    caller: RunContext
    store: Store
    meter: Meter
    workspace: Workspace
    may_read: bool
    """Whether the run has the `read` tool, so the document may point to files and carry copies of them."""

    async def write(self, entries: Sequence[Entry], purpose: str, path: str | None = None) -> HandoffRow:
        """Compose and save a document, at `path` in the workspace if given. The row is for `send` to store."""
        caller, document = self.caller, await _Composer(self, entries, purpose).compose()
        handoff_id, content = secrets.token_hex(4), document.text.encode()
        if path:
            saved = await self.workspace.save(path, content)
        else:
            saved = await asyncio.to_thread(_save_privately, f"handoff-{handoff_id}.md", content)
        return HandoffRow(
            id=handoff_id,
            session_key=caller.session.key,
            audience=caller.session.audience,
            person=handoffs.person_of(caller.run),
            text=document.text,
            path=saved,
            in_workspace=bool(path),
            files=document.copies,
        )


class _Composer:
    """Builds the drafts of one handoff document."""

    def __init__(self, owner: HandoffWriter, entries: Sequence[Entry], purpose: str) -> None:
        self.caller, self.owner = owner.caller, owner
        self.entries = entries
        self.purpose = purpose
        self.calls = SideCalls(owner.meter, measure(entries).scale)
        self.summary = history.last_compaction(entries).summary
        self.messages = [message for message in messages_of(entries) if not history.is_summary(message)]

    async def compose(self) -> Document:
        """Write a draft, have a model read it cold, and answer that reader's questions from the conversation."""
        body = await self.body()
        draft = await self.assembled(body, gaps := writer.Gaps([]))
        try:
            gaps.open = await writer.cold_read(self.calls, tokens.clipped(draft.text, await self.calls.window() // 2))
        except (ModelError, BudgetReached):
            remark = "The cold read failed, so nobody has checked this document for gaps."
            return await self.assembled(body, gaps, remark)
        if not gaps.open:
            return draft
        older = await bulk.scan(self.owner.store, self.searched, gaps.open) if self.summary else ""
        try:
            await writer.fill(self.calls, gaps, "\n".join([self.summary, older, history.as_text(self.messages)]))
        except (ModelError, BudgetReached) as error:
            log.warning("%s: the handoff's gaps stay open: %s", self.caller.session.key, error)
        return await self.assembled(body, gaps)

    async def body(self) -> str:
        try:
            return await writer.write(self.calls, self.purpose, self.summary, self.messages, MAX_TOKENS)
        except ModelError as error:
            log.warning("%s: the handoff's writer failed: %s", self.caller.session.key, error)
            excerpts = history.digest(self.summary, self.messages, MAX_TOKENS)
            return f"## State\n\nThe model could not write this part, so code has put it together.\n\n{excerpts}"

    async def assembled(self, body: str, gaps: writer.Gaps, remark: str = "") -> Document:
        caller, workspace = self.caller, self.owner.workspace
        body = "\n\n".join(filter(None, [body, _section("Further details", gaps.answers)]))
        for name in ("scratch", "memory", "workspace"):
            body = body.replace(f"{getattr(caller.folders, name)}/", "" if name == "workspace" else f"{name}/")
        found, tree = pointers.Pointers(), Tree.of(caller.folders)
        branch = await in_git_thread(pointers.branch_of, tree) if tree else []
        if self.owner.may_read:
            read, written = history.files_touched(self.entries)
            named = pointers.named_in(f"{self.purpose}\n{body}", read + written)
            found = await workspace.on_disk(lambda disk: pointers.check(disk, caller.folders, named, workspace.redact))
        rules = await self.owner.store.read(pins.in_force, caller.session, caller.run.chat_key)
        fitting = skills.suggest(await asyncio.to_thread(skills.installed, caller.agent), f"{self.purpose}\n{body}")
        parts = [
            f"# Handoff\n\n## Purpose\n\n{self.purpose}",
            body,
            _section("Standing rules", [pin.text for pin in rules]),
            _section("Where things are", [*branch, *found.lines]),
            _section("Suggested skills", [f"{skill.name}: {skill.description}" for skill in fitting]),
            _section("Open questions", gaps.open),
            remark,
        ]
        text = await scrubbed(workspace.redact("\n\n".join(filter(None, parts))))
        return Document(f"{text}\n", found.copies)

    def searched(self, db: Db, questions: Sequence[str]) -> str:
        """Search the session's compacted turns for passages that may answer the questions."""
        session = self.caller.session
        hits = ((hit, q) for q in questions for hit in search.find(db, session.audience, q, 3, session_key=session.key))
        return spoken_lines(dict.fromkeys(recall.passage(self.caller.config, hit, q, 150) for hit, q in hits))


def _save_privately(name: str, content: bytes) -> str:
    path = Path(tempfile.mkdtemp(prefix="baton-handoff-"), name)
    path.touch(mode=0o600)
    path.write_bytes(content)
    return str(path)


def send(db: Db, caller: RunContext, handoff: HandoffRow) -> None:
    db.add(handoff)
    command = caller.format_command("pickup", handoff.id)
    text = f"Handoff `{handoff.id}`. Go on from it in a fresh session with {command}, or give the file to another tool."
    if handoff.in_workspace or handoff.audience == "owner":
        text += f" It is saved as `{handoff.path}`, where you can edit it first."
    buttons = []
    if handoff.files:
        text += f"\n\nIt names files that exist only here: {', '.join(f'`{name}`' for name in handoff.files)}."
        buttons.append(Button("Send those files", f"/handoff files {handoff.id}"))
    file = File(f"handoff-{handoff.id}.md", handoff.text.encode())
    outbox.post(db, f"handoff:{handoff.id}", caller.run.address, text, buttons, answers=caller.run)
    outbox.post(db, f"handoff:{handoff.id}:file", caller.run.address, "", file=file, answers=caller.run)
