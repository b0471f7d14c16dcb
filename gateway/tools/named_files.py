"""The files that a spawn names. They are read when the child starts, so a step of a chain sees the last one's."""

from collections.abc import Sequence

from gateway.agent.models.entries import UserMessage
from gateway.agent.prompt import as_data, gateway_note
from gateway.sessions.runs.run_context import RunContext
from gateway.store import tasks
from gateway.store.database import Db
from gateway.store.tables import RunRow, SessionRow
from gateway.tools import files
from gateway.tools.tool import Output, ToolError

MAX_FILES = 20


async def _text(reader: RunContext, path: str) -> str:
    page = await files.read.function(reader.tool_context(), path)
    assert isinstance(page, Output)
    return page.text


async def check(parent: RunContext, paths: Sequence[str], *, exist_yet: bool) -> None:
    if len(paths) > MAX_FILES:
        raise ToolError(f"Name at most {MAX_FILES} files. The child can read more by itself.")
    for path in paths if exist_yet and parent.may_use(files.read) else ():
        try:
            await _text(parent, path)
        except ToolError as error:
            raise ToolError(f"files: {path}: {error}") from None


def _order(db: Db, child: RunContext) -> tuple[Sequence[str], RunContext]:
    task = tasks.get(db, child.run.task_id)
    parent = RunContext(
        child.services, db.get_one(SessionRow, task.session_key), db.get_one(RunRow, task.parent_run_id)
    )
    return task.files, parent


async def notes(child: RunContext) -> list[UserMessage]:
    if child.run.cause != "task":
        return []
    paths, parent = await child.services.store.read(_order, child)
    known = [each for each in (parent, child) if each.session.agent_id in child.config.agent_by_id]
    reader = next((each for each in known if each.may_use(files.read)), None)
    said = []
    for path in paths:
        try:
            if reader is None:
                raise ToolError("neither you nor your parent may use read.")
            said.append(gateway_note(f"The file {path}:\n{as_data('a file', await _text(reader, path))}", "file"))
        except ToolError as error:
            said.append(gateway_note(f"The file {path} can't be shown: {error}", "file"))
    return said
