"""The tools that run commands: exec and process."""

import asyncio
from contextlib import suppress
from typing import Any, Literal

from gateway.agent.policy import Verdict, decide
from gateway.agent.tool import ApprovalCheck, Output, ToolError
from gateway.backends.sandbox import limits
from gateway.backends.sandbox.allowlist import is_allowed
from gateway.backends.sandbox.changes import changed_since, stamps_of
from gateway.backends.sandbox.command import Command
from gateway.backends.sandbox.launch import rights_of
from gateway.backends.sandbox.shells import Shells, in_thread
from gateway.tools.tool import ToolContext, tool

_OUTPUT_WAIT_SECONDS = 2
_LISTED_CHARS = 200


async def _check_exec(context: ToolContext, arguments: dict[str, Any]) -> ApprovalCheck:
    if is_allowed(arguments["command"], context.caller.agent.sandbox.allow_commands):
        return ApprovalCheck(waived=True)
    return await _check_sandbox(context)


async def _check_process(context: ToolContext, arguments: dict[str, Any]) -> ApprovalCheck:
    """Ask for the approval that exec needs before `write`, since input to a shell is a command."""
    if arguments["action"] != "write":
        return ApprovalCheck()
    verdict = _verdict_on_exec(context)
    if verdict.action == "deny":
        return ApprovalCheck()  # The call refuses, so nobody is asked in vain.
    if verdict.action == "ask":
        return ApprovalCheck(needs_approval=f"input to a command counts as exec, and {verdict.reason}")
    return await _check_sandbox(context)


async def _check_sandbox(context: ToolContext) -> ApprovalCheck:
    obstacle = await _shells(context).obstacle(context.caller.agent)
    return ApprovalCheck(needs_approval=obstacle and f"it would run without a sandbox: {obstacle}")


@tool(group="runtime", name="exec", check_approval=_check_exec)
async def exec_command(
    context: ToolContext, command: str, timeout_seconds: float | None = None, background: bool = False
) -> Output:
    """Run a shell command in the workspace (default limit 120 s). scratch/ is $SCRATCH here, memory/ is $MEMORY.
    For a server use background, not &."""
    _check(command, timeout_seconds)
    caller = context.caller
    seconds = timeout_seconds or (limits.MAX_SECONDS if background else limits.FOREGROUND_SECONDS)
    running = Command(command, min(seconds, limits.MAX_SECONDS), background, caller.config.secrets)
    running.by_guest = _is_guest(context)
    note = "No sandbox. " if await _shells(context).obstacle(caller.agent) else ""
    if background:
        await _run_until(context, running, running.started)
        return Output(f"{note}Started as {running.id}. Use process to read it.")
    async with _shells(context).foreground_turn:
        before = await in_thread(stamps_of, caller.folders) if caller.folders.workspace_access == "rw" else None
        await _run_until(context, running, running.ended)
        changed = () if before is None else await in_thread(changed_since, before, caller.folders)
    return Output(_report(running, note), files_written=changed)


@tool(group="runtime", check_approval=_check_process, looks_up=("list", "read"))
async def process(
    context: ToolContext,
    action: Literal["list", "read", "write", "kill"],
    id: str = "",
    input: str = "",
    eof: bool = False,
    timeout_seconds: float = 0,
) -> str:
    """Manage background commands. Gives new output, after waiting up to timeoutSeconds for the end."""
    commands = _shells(context).background(context.caller.session.key)
    rights = rights_of(context.caller.folders)
    in_reach = {
        each.id: each for each in commands if not _is_guest(context) or (each.by_guest and each.rights == rights)
    }
    if action == "list":
        rows = (f"{each.id} [{each.status}] {_summary(context, each)}" for each in in_reach.values())
        return "\n".join(rows) or "No background commands."
    if id not in in_reach:
        raise ToolError(f"No background command has the id {id!r}. There are: {', '.join(in_reach) or 'none'}.")
    command = in_reach[id]
    if action == "kill":
        command.stop()
        await command.ended.wait()
    elif action == "write":
        _write(context, command, input, eof)
    with suppress(TimeoutError):
        if timeout_seconds > 0 or command.ended.is_set():
            await asyncio.wait_for(command.ended.wait(), min(timeout_seconds, limits.MAX_SECONDS))
        else:
            await asyncio.wait_for(command.news.wait(), _OUTPUT_WAIT_SECONDS)
    return _report(command)


def _check(command: str, timeout_seconds: float | None) -> None:
    if not command.strip():
        raise ToolError("command is empty.")
    if "\0" in command:
        raise ToolError("A command can't hold a NUL character.")
    if len(command.encode()) > limits.COMMAND_BYTES:
        raise ToolError(f"A command can be {limits.COMMAND_BYTES} bytes long. Write a script and run that.")
    if timeout_seconds is not None and timeout_seconds <= 0:
        raise ToolError("timeoutSeconds must be more than 0.")


async def _run_until(context: ToolContext, command: Command, event: asyncio.Event) -> None:
    caller = context.caller
    await _shells(context).start(caller.session.key, caller.agent, caller.folders, command)
    try:
        await event.wait()
    except asyncio.CancelledError:
        command.stop()
        await command.ended.wait()
        raise
    if command.outcome == "failed":
        raise ToolError(_report(command))


def _write(context: ToolContext, command: Command, text: str, eof: bool) -> None:
    if (verdict := _verdict_on_exec(context)).action == "deny":
        raise ToolError(f"Refused: input to a command counts as exec, which is not allowed here, as {verdict.reason}.")
    if not text and not eof:
        raise ToolError("Give input, or eof to close the command's input.")
    command.write(text, eof)
    command.news.clear()


def _verdict_on_exec(context: ToolContext) -> Verdict:
    caller = context.caller
    return decide(exec_command, caller.layers, caller.run.role, caller.run.among_others)


def _is_guest(context: ToolContext) -> bool:
    return context.caller.run.role not in ("owner", "admin")


def _shells(context: ToolContext) -> Shells:
    return context.resources.get(Shells)


def _summary(context: ToolContext, command: Command) -> str:
    return " ".join(context.redact(command.text).split())[:_LISTED_CHARS]


def _report(command: Command, note: str = "") -> str:
    output = command.take_output().removesuffix("\n")
    status = f"[{note}{command.status}]"
    return f"{output}\n{status}" if output else status
