"""Checks the files that a spawn names, and reads them when the child starts, so a chain's step sees the last one's."""

from collections.abc import Sequence

from gateway.agent.models.entries import UserMessage
from gateway.agent.prompt import as_data, gateway_note
from gateway.agent.tool import ToolError
from gateway.backends.workspace.disk import Workspace
from gateway.sessions.runs.run_context import RunContext
from gateway.store import tasks
from gateway.store.database import Db, Store
from gateway.store.envelope import ChildTask
from gateway.store.tables import RunRow, SessionRow
from gateway.tools import files
from gateway.util.secrets import Redactor

MAX_FILES = 20


async def check(parent: RunContext, workspace: Workspace, paths: Sequence[str], *, must_exist: bool) -> None:
    if len(paths) > MAX_FILES:
        raise ToolError(f"Name at most {MAX_FILES} files. The child can read more by itself.")
    for path in paths if must_exist and parent.may_use(files.read) else ():
        try:
            await files.read_page(workspace, path)
        except ToolError as error:
            raise ToolError(f"files: {path}: {error}") from None


def _files_and_parent(db: Db, child: RunContext) -> tuple[Sequence[str], RunContext]:
    task = tasks.get(db, child.run.task_id)
    parent = RunContext(
        child.live_config, db.get_one(SessionRow, task.session_key), db.get_one(RunRow, task.parent_run_id)
    )
    return task.files, parent


async def notes(child: RunContext, store: Store, redact: Redactor) -> list[UserMessage]:
    if not isinstance(child.run.trigger, ChildTask):
        return []
    paths, parent = await store.read(_files_and_parent, child)
    known = [each for each in (parent, child) if each.session.agent_id in child.config.agent_by_id]
    reader = next((each for each in known if each.may_use(files.read)), None)
    messages = []
    for path in paths:
        try:
            if reader is None:
                raise ToolError("neither you nor your parent may use read.")
            page = await files.read_page(Workspace(reader.folders, redact), path)
            messages.append(gateway_note(f"The file {path}:\n{as_data('a file', page.text)}", "file"))
        except ToolError as error:
            messages.append(gateway_note(f"The file {path} can't be shown: {error}", "file"))
    return messages
