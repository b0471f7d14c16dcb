"""What a run is told before a model call: the header, the worlds it is in, and new messages."""

from collections.abc import Sequence

from gateway.agent import tokens
from gateway.agent.entries import Entry, Header, ToolSchema, UserMessage
from gateway.agent.prompt import as_data, latest_header, messages_of, prompt_beside
from gateway.context import recall
from gateway.context.keeper import live_tag
from gateway.context.sizes import Sizes
from gateway.sessions import runs, worlds
from gateway.sessions.caller import Caller
from gateway.sessions.delegation import named_files, spawn
from gateway.sessions.journal import StoredJournal
from gateway.store import pins
from gateway.store.database import Db
from gateway.store.tables import CHAT_KINDS, InboxRow, RunRow, SessionRow

_CHAT, _CHILD = (prompt_beside(__file__, name) for name in ("chat", "child"))
MEMORY_TOKENS = 2000


class Briefing:
    def __init__(self, caller: Caller, journal: StoredJournal) -> None:
        self._caller = caller
        self._journal = journal
        self._sizes = Sizes(caller.agent.compaction, caller.window)
        self._is_chat = caller.session.kind in CHAT_KINDS and not caller.session.is_side
        self._memory: str | None = None

    async def bring_up_to_date(self, tools: tuple[ToolSchema, ...]) -> None:
        if self._memory is None:  # once, since a change would cost the provider's cache
            remembers = self._is_chat or self._caller.session.kind == "cron"
            self._memory = await recall.look_at_memory(self._caller) if remembers else ""
        notes = [] if self._journal.run_entries else await named_files.notes(self._caller)
        await self._journal.commit(lambda db, session, run: self._news(db, session, run, tools, notes))

    def _news(
        self, db: Db, session: SessionRow, run: RunRow, tools: tuple[ToolSchema, ...], notes: Sequence[UserMessage]
    ) -> list[Entry]:
        caller, view = self._caller, messages_of(self._journal.entries)
        header = Header(model=caller.models[0], system=self._system_prompt(db, tools), tools=tools)
        messages: list[UserMessage] = []
        for row in runs.take(db, run):
            known = recall.recalled_before(header.system, [*view, *messages])
            messages.append(self._message(db, session, row, known))
        in_view = {message.tag for message in view if isinstance(message, UserMessage)}
        states = worlds.notes(db, caller, in_view, self._sizes.threshold // 4, refresh=bool(messages))
        return [*([] if header == latest_header(self._journal.entries) else [header]), *states, *notes, *messages]

    def _message(self, db: Db, session: SessionRow, row: InboxRow, known: str) -> UserMessage:
        if row.message.note:
            return row.message
        message = row.message.model_copy(update={"tag": live_tag(self._caller.run.id)})
        if self._is_chat and row.cause == "person":
            most = self._sizes.extra(recall.MOST_TOKENS)
            return recall.with_recalled(db, self._caller.config, session, message, known, most)
        return message

    def _system_prompt(self, db: Db, tools: Sequence[ToolSchema]) -> str:
        caller = self._caller
        parts = [(_CHILD if caller.session.kind == "subagent" else _CHAT).format(agent=caller.agent.id)]
        others = [agent for agent in spawn.allowed_agents(caller) if agent.id != caller.agent.id]
        if others and any(tool.name.endswith("_spawn") for tool in tools):
            parts.append("\n".join(["Agents you can spawn:", *(f"- {a.id} {a.description}".rstrip() for a in others)]))
        parts.append(caller.agent.instructions)
        if self._memory and self._memory.strip():
            text = tokens.clipped(caller.services.redact(self._memory.strip()), self._sizes.extra(MEMORY_TOKENS))
            parts.append(as_data("memory/MEMORY.md", text))
        if rules := pins.in_force(db, caller.session, caller.run.chat_key):
            parts.append(
                "\n".join(["Standing rules that were pinned in this chat:", *(f"- {pin.text}" for pin in rules)])
            )
        return caller.services.redact("\n\n".join(filter(None, parts)))
