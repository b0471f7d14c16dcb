"""Sets up the sessions of an evaluation: the user's models and instructions, and none of their state or tools."""

from dataclasses import replace
from pathlib import Path

from channels.types import Address
from gateway.admin.evaluation.conversation import Exchange
from gateway.agent.models.entries import AssistantMessage, UserMessage
from gateway.agent.models.protocol import Request
from gateway.agent.prompt import build_request, messages_of, stamp
from gateway.agent.sizes import Sizes
from gateway.config import TERMINAL, AgentSettings, Config, LiveConfig, ToolSettings
from gateway.config.agents import Agents, ModelSettings
from gateway.engine.runner.run import Run
from gateway.engine.runner.runner import Runner
from gateway.sessions.context import recall
from gateway.sessions.runs import run_rows
from gateway.sessions.runs.journal import StoredJournal
from gateway.sessions.runs.run_context import RunContext
from gateway.store import inbox
from gateway.store.database import Db, Store
from gateway.store.envelope import Envelope, JobFiring, Lineage, Principal, SessionCommand, Trigger
from gateway.store.tables import RunRow, SessionRow, new_id
from gateway.tools.tool import ToolContext
from gateway.tools.toolset import own_tools
from gateway.util.clock import now

_SPEAKER = "Sam"
_COPIED_SETTINGS = ("timezone", "budget", "path", "env_path", "env", "secrets", "lines", "warnings")
_TRIGGER = "eval"
"""The trigger id of all calls, so that `limits.tokensPerTrigger` holds for the whole evaluation."""


def staged(config: Config, agent: AgentSettings, model: str | None, window: int, folder: Path) -> Config:
    """Build the evaluation's config. A named `model` does all the work; a fallback would spoil the score."""
    name = model or agent.model
    alias = config.models.get(name) or ModelSettings(model=name)
    summariser = None if model else agent.compaction.model
    compaction = agent.compaction.model_copy(update={"enabled": True, "model": summariser})
    bare = AgentSettings(
        id=agent.id,
        model=name,
        instructions=agent.instructions,
        compaction=compaction,
        limits=agent.limits,
        tools=ToolSettings(allow=(), deny=agent.tools.deny),
    )
    # Built anew and not copied, so that no other setting, and nothing that the config has cached, comes along.
    return Config(
        **{field: getattr(config, field) for field in _COPIED_SETTINGS},
        state_dir=folder,
        models=config.models | {name: alias.model_copy(update={"context_window": window})},
        agents=Agents(list=(bare,)),
    )


def _open(db: Db, agent_id: str, name: str, trigger: Trigger, argument: str) -> tuple[SessionRow, RunRow]:
    session = inbox.open_session(db, f"agent:{agent_id}:{name}", agent_id=agent_id, kind="main", audience=name)
    owner = Principal(f"{TERMINAL}:owner", "owner", name)
    envelope = Envelope(session.key, Address(TERMINAL, name), owner, Lineage(_TRIGGER), trigger)
    if argument:
        db.add(row := inbox.new_row(envelope, new_id(), UserMessage(content=argument)))
        return session, run_rows.start(db, session, row)
    db.add(run := RunRow.of(envelope, session_id=session.session_id))
    return session, run


class Chat:
    """One session of the evaluation, in an audience of its own."""

    def __init__(self, context: ToolContext) -> None:
        self.context, self.caller, self.store = context, context.caller, context.store
        self.journal = StoredJournal(self.store, self.caller.live_config, self.caller.session, self.caller.run, [], [])
        self.run = Run(context, self.journal)

    @classmethod
    async def open(cls, config: Config, store: Store, runner: Runner, name: str, handoff_id: str = "") -> "Chat":
        """Open a session whose run picks up a handoff or, like a job's, answers nobody's message."""
        trigger = SessionCommand("pickup") if handoff_id else JobFiring("")
        session, run = await store.write(_open, config.default_agent.id, name, trigger, handoff_id)
        context = runner.tool_context(RunContext(LiveConfig(config), session, run))
        await context.meter.catalog.prepare(config.default_agent.models)
        return cls(context)

    async def update_prompt(self) -> None:
        await self.run.prompt_builder(own_tools(self.caller)).update()

    def _message(self, text: str) -> UserMessage:
        preface = stamp(now().astimezone(self.caller.config.zone), _SPEAKER, "owner")
        return UserMessage(content=text, name=_SPEAKER, sent_at=now(), preface=preface)

    async def add(self, exchange: Exchange) -> None:
        """Add a ready-made question and answer, so that only flushes and summaries cost anything."""
        await self.journal.commit(lambda *_: [self._message(exchange[0]), AssistantMessage.of(exchange[1])])

    async def request(self, question: str, *, with_recall: bool = False) -> Request:
        """Build the request for a question without storing it, so that no answer helps with a later one."""
        caller, message = self.caller, self._message(question)
        request, view = build_request(self.journal.entries), messages_of(self.journal.entries)
        meaning = await self.context.memory.meanings.for_recall(caller, question) if with_recall else None

        def recalled(db: Db) -> UserMessage:
            session, known = db.get_one(SessionRow, caller.session.key), recall.recalled_before(request.system, view)
            limit = Sizes(caller.agent.compaction, self.context.meter.window).extra(recall.MAX_TOKENS)
            return recall.with_recalled(
                message, recall.recalled(db, caller.config, session, message.content, limit, meaning), known
            )

        return replace(request, messages=[*view, await self.store.read(recalled) if with_recall else message])
