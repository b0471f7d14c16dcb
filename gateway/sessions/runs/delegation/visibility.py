"""Which sessions a run's tools can see. A hidden one gives the same answer as a missing one."""

from collections.abc import Callable
from functools import cache

from sqlmodel import col, select

from gateway.agent.tool import ToolError
from gateway.routing.routes import escaped
from gateway.sessions.runs import worlds
from gateway.sessions.runs.delegation import spawn
from gateway.sessions.runs.run_context import RunContext
from gateway.store import inbox
from gateway.store.database import Db
from gateway.store.envelope import UserTurn
from gateway.store.tables import ArrivalRow, InboxRow, SessionRow


def sees_all(caller: RunContext) -> bool:
    return caller.agent.sandbox.session_tools_visibility == "all" and caller.session.audience == "owner"


def _sees_owners(caller: RunContext) -> bool:
    """Whether the run sees the owner's other sessions, as the owner's main session does by default."""
    is_main = (caller.session.kind, caller.session.audience, caller.run.role) == ("main", "owner", "owner")
    return sees_all(caller) or (is_main and caller.agent.sandbox.session_tools_visibility == "own")


def _owners_groups(db: Db, caller: RunContext) -> set[str]:
    """The audiences of the groups that the owner has written in, to the bot or not."""
    asked = select(InboxRow.audience).where(
        InboxRow.role == "owner", InboxRow.triggered_by(UserTurn), InboxRow.kind != "note"
    )
    overheard = select(ArrivalRow.channel, ArrivalRow.chat).where(
        col(ArrivalRow.sender).in_([*caller.config.owner, caller.run.sender]), ArrivalRow.fate == "overheard"
    )
    groups = {audience for audience in db.exec(asked.distinct()) if audience.startswith("group:")}
    return groups | {f"group:{channel}:{escaped(chat)}" for channel, chat in db.exec(overheard.distinct())}


def _visibility(db: Db, caller: RunContext) -> Callable[[SessionRow], bool]:
    """Return a test of whether the run may see a stored session. Worlds have their own rule, and fail this one."""
    groups = cache(lambda: _owners_groups(db, caller))

    def is_visible(session: SessionRow) -> bool:
        if session.kind == "world":
            return False
        if sees_all(caller) or session.key == caller.session.key:
            return True
        if _sees_owners(caller):
            return session.audience == "owner" or session.audience in groups()
        if session.kind != "subagent" or session.audience != caller.session.audience:
            return False
        return any(each.key == caller.session.key for each in inbox.ancestry(db, session.parent_key))

    return is_visible


def key_of(session: SessionRow) -> str:
    """The key that a model is shown."""
    return worlds.name_of(session.key) if session.kind == "world" else session.key


def listed(db: Db, caller: RunContext) -> list[SessionRow]:
    """The sessions that the run may see, with those that the config promises and that are not stored yet."""
    stored = inbox.all_sessions(db, archived=False, audience=None if _sees_owners(caller) else caller.session.audience)
    found = {session.key: session for session in filter(_visibility(db, caller), stored)}
    found |= {session.key: session for session in worlds.open_to(db, caller)}
    for agent in caller.config.agents.list if _sees_owners(caller) else ():
        key = f"agent:{agent.id}:{caller.config.session.main_key}"
        found.setdefault(key, SessionRow(key=key, agent_id=agent.id, kind="main", audience="owner"))
    return list(found.values())


def _without_channel(session: SessionRow) -> str | None:
    match session.key.split(":"):
        case ["agent", agent_id, _, "group" | "direct" as kind, *place]:
            return ":".join(["agent", agent_id, kind, *place])
    return None


def find(db: Db, caller: RunContext, key: str, *, may_create: bool = False) -> SessionRow:
    """Find a session that the run may see, or raise `ToolError`. Its row may not be stored yet.

    A key may leave out the channel, and `agent:<id>:` for the run's own agent. `may_create` is for a new world.
    """
    if (session := db.get(SessionRow, key)) and _visibility(db, caller)(session):
        return session
    key = key if key.startswith("agent:") else f"agent:{caller.agent.id}:{key}"
    fitting = [session for session in listed(db, caller) if key in (key_of(session), _without_channel(session))]
    if len(fitting) > 1:
        raise ToolError(f"That fits several sessions. Use a full key: {', '.join(sorted(map(key_of, fitting)))}")
    if fitting:
        return fitting[0]
    if may_create:  # a world's agent folds it, so a guest has only the agents that they could spawn
        agents = caller.config.agents.list
        if not caller.run.by_admin:
            agents = (caller.agent, *spawn.allowed_agents(caller.config, caller.agent, caller.session, caller.run))
        if world := worlds.new_undeclared(caller, key, [agent.id for agent in agents]):
            return world
    raise ToolError("There is no such session. sessions_list shows those there are.")
