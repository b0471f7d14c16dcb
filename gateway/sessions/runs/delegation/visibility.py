"""Which sessions a run's tools can see. A hidden one gives the same answer as a missing one."""

from gateway.agent.tool import ToolError
from gateway.sessions.runs import worlds
from gateway.sessions.runs.run_context import RunContext
from gateway.store import inbox
from gateway.store.database import Db
from gateway.store.tables import SessionRow


def sees_all(caller: RunContext) -> bool:
    return caller.agent.sandbox.session_tools_visibility == "all" and caller.session.audience == "owner"


def _is_visible(db: Db, caller: RunContext, session: SessionRow) -> bool:
    if session.kind == "world":
        return any(world.key == session.key for world in worlds.open_to(caller))
    if sees_all(caller) or session.key == caller.session.key:
        return True
    if session.kind != "subagent" or session.audience != caller.session.audience:
        return False
    return any(each.key == caller.session.key for each in inbox.ancestry(db, session.parent_key))


def _not_yet_used(caller: RunContext) -> list[SessionRow]:
    """Sessions that the config promises, whether or not anything has happened in them."""
    main_key = caller.config.session.main_key
    mains = [
        SessionRow(key=f"agent:{agent.id}:{main_key}", agent_id=agent.id, kind="main", audience="owner")
        for agent in (caller.config.agents.list if sees_all(caller) else ())
    ]
    return [*map(worlds.new_session, worlds.open_to(caller)), *mains]


def listed(db: Db, caller: RunContext) -> list[SessionRow]:
    stored = inbox.all_sessions(db, archived=False, audience=None if sees_all(caller) else caller.session.audience)
    found = {session.key: session for session in stored if _is_visible(db, caller, session)}
    for session in _not_yet_used(caller):
        found.setdefault(session.key, db.get(SessionRow, session.key) or session)
    return list(found.values())


def find(db: Db, caller: RunContext, key: str) -> SessionRow:
    """Find a session that the run may see, or raise `ToolError`. Its row may not be stored yet."""
    session = db.get(SessionRow, key) or next((each for each in _not_yet_used(caller) if each.key == key), None)
    if session is None or not _is_visible(db, caller, session):
        raise ToolError("There is no such session. sessions_list shows those there are.")
    return session
