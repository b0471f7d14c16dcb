"""The tools that run commands: exec and process."""

import asyncio
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any, Literal

from gateway.agent.policy import decide
from gateway.agent.tool import ApprovalCheck, Output, ToolError
from gateway.backends.sandbox import limits
from gateway.backends.sandbox.changes import changed_since, stamps_of
from gateway.backends.sandbox.command import Command
from gateway.backends.sandbox.launch import rights_of
from gateway.backends.sandbox.shells import Shells, in_thread
from gateway.sessions.runs.networks import network_key
from gateway.tools import waking
from gateway.tools.tool import ToolContext, tool

_OUTPUT_WAIT_SECONDS = 2
_LISTED_CHARS = 200
# Only what every shell takes literally: no operator, expansion, escape, comment or line break.
# No possessive repeats: Python 3.11.2, which Debian 12 has, matches them wrongly.
_PLAIN_COMMAND = re.compile(r"""(?:[\w \t@%+=:,./^-]|(?<=[\w^])~|'[^'\n\r\0]*'|"[^"$`\\\n\r\0]*")+""")


async def _check_exec(context: ToolContext, arguments: dict[str, Any]) -> ApprovalCheck:
    caller, check = context.caller, await _check_sandbox(context)
    # What `members` allows holds only in the sandbox, so allowCommands must not carry it onto the host.
    on_host = decide(exec_command, caller.layers, caller.run.role, caller.run.among_others)
    may_be_waived = not check.needs_approval or on_host == caller.verdict(exec_command)
    if may_be_waived and is_allowed(arguments["command"], caller.agent.sandbox.allow_commands):
        return ApprovalCheck(waived=True)
    return check


async def _check_process(context: ToolContext, arguments: dict[str, Any]) -> ApprovalCheck:
    """Ask for the approval that exec needs before `write`, since input to a shell is a command."""
    if arguments["action"] != "write":
        return ApprovalCheck()
    verdict = context.caller.verdict(exec_command)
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
    context: ToolContext,
    command: str,
    timeout_seconds: Annotated[float | None, "Default 120"] = None,
    background: Annotated[bool, "For servers and long work; not &"] = False,
) -> Output:
    """Run a shell command in the workspace. scratch/ is $SCRATCH here, memory/ is $MEMORY."""
    _check(command, timeout_seconds)
    caller = context.caller
    seconds = timeout_seconds or (limits.MAX_SECONDS if background else limits.FOREGROUND_SECONDS)
    running = Command(command, min(seconds, limits.MAX_SECONDS), background, caller.config.secrets)
    running.role = caller.run.role
    note = "No sandbox. " if await _shells(context).obstacle(caller.agent) else ""
    if background:
        await _run_until(context, running, running.started)
        later = " You are told when it ends, so you need not wait." if waking.watch(context, running) else ""
        return Output(f"{note}Started as {running.id}. Use process to read it.{later}")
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
    input: Annotated[str, "To write to stdin"] = "",
    eof: Annotated[bool, "Close stdin"] = False,
    timeout_seconds: Annotated[float, "Wait for its end"] = 0,
) -> str:
    """Manage background commands. Gives new output."""
    commands = _shells(context).background(context.caller.session.key)
    run, rights = context.caller.run, rights_of(context.caller.folders)
    in_reach = {each.id: each for each in commands if run.by_admin or (each.role == run.role and each.rights == rights)}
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
    if command.ended.is_set():
        waking.unwatch(context, command)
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
    await _shells(context).start(caller.session.key, caller.agent, caller.folders, command, network_key(caller))
    try:
        await event.wait()
    except asyncio.CancelledError:
        command.stop()
        await command.ended.wait()
        raise
    if command.outcome == "failed":
        raise ToolError(_report(command))


def _write(context: ToolContext, command: Command, text: str, eof: bool) -> None:
    if (verdict := context.caller.verdict(exec_command)).action == "deny":
        raise ToolError(f"Refused: input to a command counts as exec, which is not allowed here, as {verdict.reason}.")
    if not text and not eof:
        raise ToolError("Give input, or eof to close the command's input.")
    command.write(text, eof)
    command.news.clear()


def _shells(context: ToolContext) -> Shells:
    return context.resources.get(Shells)


def _summary(context: ToolContext, command: Command) -> str:
    return " ".join(context.redact(command.text).split())[:_LISTED_CHARS]


def _report(command: Command, note: str = "") -> str:
    output = command.take_output().removesuffix("\n")
    status = "\n".join(f"[{line}]" for line in (*command.notes, f"{note}{command.status}"))
    command.notes.clear()
    return f"{output}\n{status}" if output else status


def arguments_of(command: str) -> list[str] | None:
    """The command's program and arguments. None if the shell would do more than run exactly these."""
    if not _PLAIN_COMMAND.fullmatch(command):
        return None
    arguments = shlex.split(command)
    return arguments if arguments and "=" not in arguments[0] else None


def is_allowed(command: str, prefixes: Iterable[str]) -> bool:
    """Whether a command matches `sandbox.allowCommands`."""
    arguments = arguments_of(command) or []
    return any(prefix and arguments[: len(prefix)] == prefix for prefix in map(arguments_of, prefixes))
