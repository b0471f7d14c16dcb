"""What a run is told before a model call: the header, the worlds it is in, and new messages."""

from collections.abc import Sequence

from gateway.agent.entries import Entry, Header, ToolSchema, UserMessage
from gateway.agent.prompt import latest_header, messages_of, prompt_beside
from gateway.sessions import runs, worlds
from gateway.sessions.caller import Caller
from gateway.sessions.delegation import named_files, spawn
from gateway.sessions.journal import StoredJournal
from gateway.store.database import Db
from gateway.store.tables import RunRow, SessionRow

_CHAT, _CHILD = (prompt_beside(__file__, name) for name in ("chat", "child"))


class Briefing:
    def __init__(self, caller: Caller, journal: StoredJournal, model: str, tools: tuple[ToolSchema, ...]) -> None:
        self._caller = caller
        self._journal = journal
        self._model = model
        self._tools = tools

    async def bring_up_to_date(self) -> None:
        first_step = not self._journal.run_entries
        notes = await named_files.notes(self._caller) if first_step else []
        await self._journal.commit(lambda db, session, run: self._news(db, session, run, notes))

    def _news(self, db: Db, session: SessionRow, run: RunRow, notes: Sequence[UserMessage]) -> list[Entry]:
        entries = self._journal.entries
        header = Header(model=self._model, system=self._system_prompt(), tools=self._tools)
        messages = [row.message for row in runs.take(db, run)]
        in_view = {message.tag for message in messages_of(entries) if isinstance(message, UserMessage)}
        states = worlds.notes(db, self._caller, in_view, refresh=bool(messages))
        return [*([] if header == latest_header(entries) else [header]), *states, *notes, *messages]

    def _system_prompt(self) -> str:
        caller = self._caller
        parts = [(_CHILD if caller.session.kind == "subagent" else _CHAT).format(agent=caller.agent.id)]
        others = [agent for agent in spawn.allowed_agents(caller) if agent.id != caller.agent.id]
        if others and any(tool.name.endswith("_spawn") for tool in self._tools):
            parts.append("\n".join(["Agents you can spawn:", *(f"- {a.id} {a.description}".rstrip() for a in others)]))
        return caller.services.redact("\n\n".join(filter(None, [*parts, caller.agent.instructions])))
