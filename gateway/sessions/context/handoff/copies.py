"""Finds a handoff's document on disk. Every function blocks."""

from contextlib import suppress
from pathlib import Path

from sqlmodel import col, select

from gateway.agent.tool import ToolError
from gateway.backends.workspace import memory
from gateway.backends.workspace.path_policy import PathPolicy
from gateway.config import Config
from gateway.sessions.runs.run_context import folders_of
from gateway.store.database import Db
from gateway.store.handoffs import HandoffRow
from gateway.store.tables import RunRow, SessionRow, WorkRow


def on_disk(config: Config, handoff: HandoffRow, origin: SessionRow, work: WorkRow | None) -> Path | None:
    """Locate the document with the file access of `work`. None if the place is no longer Baton's."""
    with suppress(OSError, ToolError, KeyError):
        if handoff.in_workspace:
            return PathPolicy(folders_of(config, origin, work)).locate(handoff.path).path
        # Once the temporary folder has been cleared, anybody could have made one of that name.
        if (path := Path(handoff.path)).parent.lstat().st_uid == config.state_dir.stat().st_uid:
            return path
    return None


def as_made(db: Db, config: Config, handoff: HandoffRow) -> Path | None:
    """Locate the document with its author's file access. None if another file has taken its place."""
    maker = RunRow.role == "owner" if handoff.person == "owner" else RunRow.sender == handoff.person
    runs = select(RunRow).where(RunRow.session_key == handoff.session_key, maker)
    run = db.exec(runs.order_by(col(RunRow.started_at).desc()).limit(1)).first()
    origin = db.get(SessionRow, handoff.session_key)
    path = on_disk(config, handoff, origin, run) if origin and (run or not handoff.in_workspace) else None
    with suppress(OSError):
        if path and (not handoff.in_workspace or "# Handoff" in memory.text_in(path, 1000)):
            return path
    return None
