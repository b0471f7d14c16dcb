"""Builds what a run's model is told: the system prompt and tools, the state of its worlds, and new messages."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

from channels.types import Author
from gateway.agent.models import tokens
from gateway.agent.models.entries import Compaction, Entry, Header, Message, ToolResult, ToolSchema, UserMessage
from gateway.agent.prompt import NO_TEXT, as_data, latest_header, messages_of, prompt_beside
from gateway.agent.sizes import MEMORY_TOKENS, Sizes
from gateway.backends import skills
from gateway.backends.workspace import instructions
from gateway.config import AgentSettings
from gateway.engine.runner import branches, situation
from gateway.engine.runner.attachments import AttachmentReader
from gateway.engine.runner.giving_way import Amendments
from gateway.engine.runner.server_prompts import ServerPrompts
from gateway.sessions.context import forget, recall, titles
from gateway.sessions.context.compactor import live_tag
from gateway.sessions.context.masks import Phrase
from gateway.sessions.runs import run_rows, worlds
from gateway.sessions.runs.answers import paragraphs
from gateway.sessions.runs.delegation import spawn
from gateway.sessions.runs.journal import StoredJournal
from gateway.sessions.runs.run_context import RunContext
from gateway.store import inbox, pins
from gateway.store.database import Db
from gateway.store.envelope import UserTurn
from gateway.store.search import Meaning
from gateway.store.tables import CHAT_KINDS, InboxRow, RunRow, SessionRow
from gateway.tools import named_files
from gateway.tools.tool_search import MAX_OFFERED
from gateway.tools.toolset import Toolset
from gateway.util.clock import now
from gateway.util.secrets import Redactor

_CHAT, _CHILD = (prompt_beside(__file__, name) for name in ("chat", "child"))
_OLDER_LEFT_OUT = "[Older lines are left out; memory_search finds them.]\n"
_MAX_RECALLS = 3
"""Memory is searched for only this many of the messages that arrive together: the last ones."""
NEXT_PART_SECONDS = 1.0
"""How long a forward, or a piece of a long paste, waits for the next part of its request."""


class NothingToAnswer(Exception):
    """All that came was a file that can't be read or a prompt that can't be had, and the chat has been told so."""


class _NeedsAttachments(Exception):
    """Attachments must be downloaded first. Raising this rolls back, as a transaction can't call a platform."""


class _NeedsServerPrompt(Exception):
    """This row's command names a prompt that an MCP server must be asked for first. Raising this rolls back."""


class _NeedsRecall(Exception):
    """Memory must be searched for these messages first. Raising this rolls back."""


class _ExpectsMore(Exception):
    """A further part of the request may still come, within this many seconds. Raising this rolls back."""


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
    amendments: Amendments

    def __post_init__(self) -> None:
        self._sizes = Sizes(self.caller.agent.compaction, self.window)
        self._is_chat = self.caller.session.kind in CHAT_KINDS and not self.caller.session.is_side
        self._prompts = ServerPrompts(self.caller, self.toolset, self.redact)
        self.memory: str | None = None
        self._skills = self._instructions = ""
        self._taken: list[int | None] = []
        self._recalled: dict[str, list[tuple[str, str]]] = {}

    async def update(self) -> None:
        caller, journal = self.caller, self.journal
        if is_first := self.memory is None:  # once, since a change would cost the provider's cache
            has_memory = self._is_chat or caller.session.kind == "cron"
            self.memory = await self.memory_index.refresh(caller) if has_memory else ""
            await asyncio.to_thread(self._read_instructions)
            if self._is_chat and not self.memory_index.meanings.is_on:  # which spares the usual turn a rollback
                await journal.store.read(self._recall_for_claimed)
        notes = [] if journal.run_entries else await named_files.notes(caller, journal.store, self.redact)
        while True:
            try:
                await journal.commit(lambda db, session, run: self._new_entries(db, session, run, notes, is_first))
                break
            except _NeedsAttachments as unfetched:
                for row_id in unfetched.args:
                    await self.attachments.fetch(journal.store, row_id)
            except _NeedsServerPrompt as called:
                await self._prompts.expand(journal.store, *called.args)
            except _NeedsRecall as unknown:
                found = (self.memory_index.meanings.for_recall(caller, text) for text in unknown.args)
                meanings = dict(zip(unknown.args, await asyncio.gather(*found), strict=True))
                await journal.store.read(self._recall, meanings)
            except _ExpectsMore as expected:
                await self.amendments.wait(*expected.args)
        self._recalled.clear()
        self.amendments.mark_seen(self._taken)
        is_asked = any(isinstance(entry, UserMessage) and not entry.note for entry in journal.run_entries)
        if isinstance(caller.run.trigger, UserTurn) and not is_asked:
            raise NothingToAnswer

    def _read_instructions(self) -> None:
        caller, session = self.caller, self.caller.session
        self._skills = skills.prompt_section(skills.installed(caller.agent, caller.home))
        tree = branches.prompt_section(caller, self._sizes.threshold // 4)
        own = instructions.load(caller.config, caller.agent, session.audience, session.workspace_of, bool(tree))
        self._instructions = paragraphs(own, tree, *self.toolset.instructions())

    def _recall_for_claimed(self, db: Db) -> None:
        self._recall(db, dict.fromkeys(_asked_in(inbox.in_state(db, self.caller.session.key, "claimed"))))

    def _recall(self, db: Db, meanings: dict[str, Meaning | None]) -> None:
        # A compaction in this run has moved the start of what is in view.
        is_stale = any(isinstance(entry, Compaction) for entry in self.journal.run_entries)
        session = (db.get(SessionRow, self.caller.session.key) if is_stale else None) or self.caller.session
        max_tokens = self._sizes.extra(recall.MAX_TOKENS)
        for text, meaning in meanings.items():
            self._recalled[text] = recall.recalled(db, self.caller.config, session, text, max_tokens, meaning)

    def _new_entries(
        self, db: Db, session: SessionRow, run: RunRow, notes: Sequence[UserMessage], is_first: bool
    ) -> list[Entry]:
        caller, view, rows = self.caller, messages_of(self.journal.entries), run_rows.take(db, run)
        for row in rows:
            if command := self._prompts.called_in(row):
                raise _NeedsServerPrompt(row.id, command)
        if unfetched := [row.id for row in rows if row.attachments]:
            raise _NeedsAttachments(*unfetched)
        if rows and rows[-1].expects_more:
            waited = (now() - rows[-1].created_at).total_seconds()
            if abs(waited) < NEXT_PART_SECONDS:  # another machine's clock may be a little ahead
                raise _ExpectsMore(NEXT_PART_SECONDS - waited)
        if self._is_chat and (unknown := _asked_in(rows) - self._recalled.keys()):
            raise _NeedsRecall(*unknown)
        self._taken = [row.id for row in rows]
        caller.run.trigger_id = run.trigger_id
        self.journal.to_forget = forget.waiting(db, session.key)
        for needle in self.journal.to_forget:
            self.memory = Phrase(needle).apply(self.memory or "")
        loaded = [name for message in view if isinstance(message, ToolResult) for name in message.tools_loaded]
        tools = self.toolset.schemas(loaded[-MAX_OFFERED:])
        header = Header(model=caller.models[0], system=self._system_prompt(db, tools), tools=tools)
        messages: list[UserMessage] = []
        for place, row in enumerate(rows, 1 - len(rows)):
            is_recent = place > -_MAX_RECALLS
            known = recall.recalled_before(header.system, [*view, *messages]) if is_recent else None
            messages.append(self._message(row, self._whereabouts(db, row, [*view, *messages]), known))
        in_view = {message.tag for message in view if isinstance(message, UserMessage)}
        states = worlds.notes(db, caller, in_view, self._sizes.threshold // 4, refresh=bool(messages) or is_first)
        return [*([] if header == latest_header(self.journal.entries) else [header]), *states, *notes, *messages]

    def _whereabouts(self, db: Db, row: InboxRow, view: Sequence[Message]) -> list[str]:
        """What a message says of its chat. In the system prompt, each change of that would cost the cache."""
        is_owners = self.caller.session.audience == "owner" and isinstance(row.trigger, UserTurn)
        if named := _new_titles(row, view):  # the platform goes on sending one that was forgotten
            mask = titles.mask_for(db, row.audience)
            named = [block for block in named if not mask.is_in(block)]
        return [*(situation.new_platform(self.caller.config, row, view) if is_owners else ()), *named]

    def _message(self, row: InboxRow, titles: list[str], known: str | None) -> UserMessage:
        if row.message.note:
            return row.message
        preface = "\n".join([row.message.preface, *titles])
        message = row.message.model_copy(update={"tag": live_tag(self.caller.run.id), "preface": preface})
        if self._is_chat and isinstance(row.trigger, UserTurn) and known is not None:
            return recall.with_recalled(message, self._recalled.get(message.content, ()), known)
        return message

    def _system_prompt(self, db: Db, tools: Sequence[ToolSchema]) -> str:
        caller, names = self.caller, {tool.name for tool in tools}
        parts = [(_CHILD if caller.session.kind == "subagent" else _CHAT).format(agent=caller.agent.id)]
        parts.append(situation.describe(caller, names))
        if names & {"sessions_spawn", "agent_spawn"}:
            parts.append(_roster(self._spawnable(), caller.agent.id))
        parts += [self._skills if "skill" in names else "", self._instructions]
        if self.memory and self.memory.strip():
            text = _newest(self.redact(self.memory.strip()), self._sizes.extra(MEMORY_TOKENS))
            parts.append(
                f"What you remember, from memory/MEMORY.md. Where facts conflict, the later one holds:\n{text}"
            )
        if rules := pins.in_force(db, caller.session, caller.run.chat_key):
            listed = (f"- {pin.text}" for pin in rules)
            parts.append("\n".join(["Standing rules that were pinned in this chat:", *listed]))
        return self.redact("\n\n".join(filter(None, parts)))

    def _spawnable(self) -> list[AgentSettings]:
        caller, work = self.caller, self.caller.run
        if work.in_group:  # its members share one prompt, so it lists what all of them can reach
            anybody = work.origin and replace(work.origin, author=Author("", ""))
            guest = replace(work.principal, role="guest", origin=anybody)
            work = RunRow.of(replace(work.envelope, principal=guest), session_id="")
        return spawn.allowed_agents(caller.config, caller.agent, caller.session, work)


def _asked_in(rows: Sequence[InboxRow]) -> set[str]:
    """The texts for which memory is searched."""
    asked = (row for row in rows[-_MAX_RECALLS:] if isinstance(row.trigger, UserTurn) and not row.message.note)
    return {row.message.content for row in asked} - {NO_TEXT}


def _roster(agents: Sequence[AgentSettings], own_id: str) -> str:
    others = [f"- {agent.id} {agent.description}".rstrip() for agent in agents if agent.id != own_id]
    lines = ["Agents you can spawn:", *others] if others else []
    if task_types := dict.fromkeys(kind.casefold() for agent in agents for kind in agent.specializes_in):
        lines.append(f'agentId "auto" picks the best agent for a taskType: {", ".join(task_types)}.')
    return "\n".join(lines)


def _new_titles(row: InboxRow, view: Sequence[Message]) -> list[str]:
    """The titles of the row's chat and thread, unless they are the last in view. A rename then costs no cache."""
    if row.origin is None or not isinstance(row.trigger, UserTurn):
        return []
    titles = {"this chat's title": row.origin.chat_title, "this thread's title": row.origin.thread_title}
    blocks = [as_data(source, title) for source, title in titles.items() if title]

    def is_known(block: str) -> bool:
        prefaces = (message.preface for message in reversed(view) if isinstance(message, UserMessage))
        opening = block.partition("\n")[0]
        return block in next((preface for preface in prefaces if opening in preface), "")

    return [block for block in blocks if not is_known(block)]


def _newest(memory: str, max_tokens: int) -> str:
    """Cut memory to `max_tokens` by dropping its start, since notes are added at the end."""
    if tokens.of_text(memory) <= max_tokens:
        return memory
    end = tokens.head(memory[::-1], max_tokens - tokens.of_text(_OLDER_LEFT_OUT))[::-1]
    return _OLDER_LEFT_OUT + (end.partition("\n")[2] or end)
