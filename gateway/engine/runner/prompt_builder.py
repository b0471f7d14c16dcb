"""Builds what a run's model is told: the system prompt and tools, the state of its worlds, and new messages."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

from channels.types import Author
from gateway.agent.models import tokens
from gateway.agent.models.entries import Entry, Header, ToolResult, ToolSchema, UserMessage
from gateway.agent.prompt import as_data, latest_header, messages_of, prompt_beside
from gateway.agent.sizes import MEMORY_TOKENS, Sizes
from gateway.backends import skills
from gateway.config import AgentSettings
from gateway.engine.runner.attachments import AttachmentReader
from gateway.sessions.context import forget, recall
from gateway.sessions.context.compactor import live_tag
from gateway.sessions.context.masks import Phrase
from gateway.sessions.runs import run_rows, worlds
from gateway.sessions.runs.delegation import spawn
from gateway.sessions.runs.journal import StoredJournal
from gateway.sessions.runs.run_context import RunContext
from gateway.store import pins
from gateway.store.database import Db
from gateway.store.envelope import UserTurn
from gateway.store.tables import CHAT_KINDS, InboxRow, RunRow, SessionRow
from gateway.tools import named_files
from gateway.tools.tool_search import MAX_OFFERED
from gateway.tools.toolset import Toolset
from gateway.util.secrets import Redactor

_CHAT, _CHILD = (prompt_beside(__file__, name) for name in ("chat", "child"))
_OLDER_LEFT_OUT = "[Older lines are left out; memory_search finds them.]\n"
_MAX_RECALLS = 3
"""Memory is searched for only this many of the messages that arrive together: the last ones."""


class NothingToAnswer(Exception):
    """All that came was a file that can't be read, and the chat has been told so."""


class _NeedsAttachments(Exception):
    """Attachments must be downloaded first. Raising this rolls back, as a transaction can't call a platform."""


@dataclass
class PromptBuilder:
    """Appends what the next model call needs to the transcript: a changed header, world states and new messages."""

    caller: RunContext
    journal: StoredJournal
    toolset: Toolset
    window: int | None
    memory_index: recall.MemoryIndex
    attachments: AttachmentReader
    redact: Redactor

    def __post_init__(self) -> None:
        self._sizes = Sizes(self.caller.agent.compaction, self.window)
        self._is_chat = self.caller.session.kind in CHAT_KINDS and not self.caller.session.is_side
        self._memory: str | None = None
        self._skills = ""

    async def update(self) -> None:
        caller, journal = self.caller, self.journal
        if is_first := self._memory is None:  # once, since a change would cost the provider's cache
            has_memory = self._is_chat or caller.session.kind == "cron"
            self._memory = await self.memory_index.refresh(caller) if has_memory else ""
            if caller.agent.skills:
                self._skills = skills.prompt_section(await asyncio.to_thread(skills.installed, caller.agent))
        notes = [] if journal.run_entries else await named_files.notes(caller, journal.store, self.redact)
        while True:
            try:
                await journal.commit(lambda db, session, run: self._new_entries(db, session, run, notes, is_first))
                break
            except _NeedsAttachments as unfetched:
                for row_id in unfetched.args:
                    await self.attachments.fetch(journal.store, row_id)
        is_asked = any(isinstance(entry, UserMessage) and not entry.note for entry in journal.run_entries)
        if isinstance(caller.run.trigger, UserTurn) and not is_asked:
            raise NothingToAnswer

    def _new_entries(
        self, db: Db, session: SessionRow, run: RunRow, notes: Sequence[UserMessage], is_first: bool
    ) -> list[Entry]:
        caller, view, rows = self.caller, messages_of(self.journal.entries), run_rows.take(db, run)
        if unfetched := [row.id for row in rows if row.attachments]:
            raise _NeedsAttachments(*unfetched)
        caller.run.trigger_id = run.trigger_id
        self.journal.to_forget = forget.waiting(db, session.key)
        for needle in self.journal.to_forget:
            self._memory = Phrase(needle).apply(self._memory or "")
        loaded = [name for message in view if isinstance(message, ToolResult) for name in message.tools_loaded]
        tools = self.toolset.schemas(loaded[-MAX_OFFERED:])
        header = Header(model=caller.models[0], system=self._system_prompt(db, tools), tools=tools)
        messages: list[UserMessage] = []
        for place, row in enumerate(rows, 1 - len(rows)):
            is_recent = place > -_MAX_RECALLS
            known = recall.recalled_before(header.system, [*view, *messages]) if is_recent else None
            messages.append(self._message(db, session, row, known))
        in_view = {message.tag for message in view if isinstance(message, UserMessage)}
        states = worlds.notes(db, caller, in_view, self._sizes.threshold // 4, refresh=bool(messages) or is_first)
        return [*([] if header == latest_header(self.journal.entries) else [header]), *states, *notes, *messages]

    def _message(self, db: Db, session: SessionRow, row: InboxRow, known: str | None) -> UserMessage:
        if row.message.note:
            return row.message
        message = row.message.model_copy(update={"tag": live_tag(self.caller.run.id)})
        if self._is_chat and isinstance(row.trigger, UserTurn) and known is not None:
            max_tokens = self._sizes.extra(recall.MAX_TOKENS)
            return recall.with_recalled(db, self.caller.config, session, message, known, max_tokens)
        return message

    def _system_prompt(self, db: Db, tools: Sequence[ToolSchema]) -> str:
        caller, names = self.caller, {tool.name for tool in tools}
        parts = [(_CHILD if caller.session.kind == "subagent" else _CHAT).format(agent=caller.agent.id)]
        if names & {"sessions_spawn", "agent_spawn"} and (others := self._other_agents()):
            parts.append("\n".join(["Agents you can spawn:", *(f"- {a.id} {a.description}".rstrip() for a in others)]))
        parts += [self._skills if "skill" in names else "", caller.agent.instructions]
        if self._memory and self._memory.strip():
            text = _newest(self.redact(self._memory.strip()), self._sizes.extra(MEMORY_TOKENS))
            parts.append(as_data("memory/MEMORY.md", text))
        if rules := pins.in_force(db, caller.session, caller.run.chat_key):
            listed = (f"- {pin.text}" for pin in rules)
            parts.append("\n".join(["Standing rules that were pinned in this chat:", *listed]))
        return self.redact("\n\n".join(filter(None, parts)))

    def _other_agents(self) -> list[AgentSettings]:
        caller, work = self.caller, self.caller.run
        if work.in_group:  # its members share one prompt, so it lists what all of them can reach
            anybody = work.origin and replace(work.origin, author=Author("", ""))
            guest = replace(work.principal, role="guest", origin=anybody)
            work = RunRow.of(replace(work.envelope, principal=guest), session_id="")
        allowed = spawn.allowed_agents(caller.config, caller.agent, caller.session, work)
        return [agent for agent in allowed if agent.id != caller.agent.id]


def _newest(memory: str, max_tokens: int) -> str:
    """Cut memory to `max_tokens` by dropping its start, since notes are added at the end."""
    if tokens.of_text(memory) <= max_tokens:
        return memory
    end = tokens.head(memory[::-1], max_tokens - tokens.of_text(_OLDER_LEFT_OUT))[::-1]
    return _OLDER_LEFT_OUT + (end.partition("\n")[2] or end)
