from typing import Annotated, Literal

from gateway.agent.tool import Output, ToolError, as_json
from gateway.sessions.context.handoff import document
from gateway.sessions.runs.delegation import settle, spawn
from gateway.store import transcript
from gateway.store.database import Db
from gateway.tools import children, files
from gateway.tools.shell import exec_command
from gateway.tools.tool import Effect, ToolContext, tool


def handoff_writer(context: ToolContext) -> document.HandoffWriter:
    may_read = context.caller.may_use(files.read)
    return document.HandoffWriter(context.caller, context.store, context.meter, context.workspace, may_read)


@tool(group="sessions", repeatable=True)
async def handoff(
    context: ToolContext,
    purpose: str,
    mode: Annotated[
        Literal["compact", "document", "spawn"], "In place at a milestone, as a file for the chat, or as a child's task"
    ] = "compact",
    path: Annotated[str | None, "Saves the document"] = None,
) -> Output | Effect:
    """Condense this conversation toward purpose."""
    caller = context.caller
    if not purpose.strip():
        raise ToolError("purpose is empty.")
    if mode == "compact":
        if path:
            raise ToolError("path goes with the modes document and spawn.")
        return Output("Your context is now condensed. Carry on.", compact_for=purpose)
    if mode == "spawn" and not (caller.may_use(children.sessions_spawn) and caller.session.depth < caller.depth_limit):
        raise ToolError("Refused: this session may not spawn.")
    if path:
        if not caller.may_use(files.write):
            raise ToolError("Refused: path needs the write tool. Leave it out.")
        await context.workspace.on_disk(lambda disk: disk.policy.locate_for_writing(path))
    entries = await context.store.read(transcript.conversation, caller.session)
    row = await handoff_writer(context).write(entries, purpose, path)

    def effect(db: Db) -> Output:
        if mode == "document":
            document.send(db, caller, row)
            answer = {"status": "sent to the chat", "id": row.id}
        else:
            db.add(row)
            scratch = tuple(name for name in row.files if name.startswith("scratch/"))
            request = spawn.SpawnRequest(task=row.text, label=purpose, files=scratch)
            answer = {"status": "accepted", "id": row.id} | spawn.spawn(
                db, caller, context.meter.catalog, exec_command, request
            )
            settle.settle(db, caller.config, caller.session.key)
        return Output(as_json(answer), files_written=(row.path,) if path else ())

    return effect
