"""Gives a run its request's tree, and afterwards reports the branch, with tests that the gateway has run itself."""

import logging
import math
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from gateway.agent.models import tokens
from gateway.agent.models.entries import Entry, ToolResult
from gateway.agent.prompt import as_data, gateway_note, prompt_beside
from gateway.agent.result import RunResult
from gateway.backends.sandbox import limits
from gateway.backends.sandbox.command import Command
from gateway.backends.sandbox.shells import Shells
from gateway.backends.workspace.git import GitError
from gateway.backends.workspace.tree import Tree, in_git_thread
from gateway.routing.formatting import counted
from gateway.sessions.runs.answers import paragraphs
from gateway.sessions.runs.run_context import RunContext, tree_owner
from gateway.store import inbox
from gateway.store.envelope import PeerMessage, Results, SessionCommand
from gateway.store.tables import new_id
from gateway.tools.shell import exec_command
from gateway.tools.tool import ToolContext

log = logging.getLogger(__name__)

_TREE = prompt_beside(__file__, "tree")
MAX_RULES_TOKENS = 8_000
_OUTPUT_CHARS = 2_000
# In a copy, so that uncommitted files can't make the tests pass, and the tests leave nothing in the tree.
# Ignored files stay, since they are the installed dependencies. With no index, git rewrites the sandbox's masks too.
_IN_A_COPY = """copy=$(mktemp -d) && trap 'rm -rf "$copy"' EXIT && cp -a . "$copy" && cd "$copy" &&
rm -f .git/index .git/index.lock && git checkout -q --force --detach {commit} && git clean -qffd &&
"$0" -c {command}"""


async def open_tree(caller: RunContext) -> RunResult | None:
    """Make the run's tree, if it is to have one. Returns the run's result if that fails."""
    if tree := Tree.of(caller.folders):
        try:
            own = (*caller.folders.hidden, caller.folders.state_dir)
            await in_git_thread(tree.open, caller.session.request_id, caller.run.id, own)
        except (GitError, OSError) as error:
            cause = f"`checkout: worktree` needs the workspace to be a git repository that I can read: {error}"
            return RunResult("error", f"I could not make a working tree. {cause}")
    return None


def prompt_section(caller: RunContext, max_tokens: int = MAX_RULES_TOKENS) -> str:
    """The system prompt's part on the tree: its branch, and the repository's rules as of its start. This blocks."""
    if not (tree := Tree.of(caller.folders)) or not tree.is_made:
        return ""
    record = tree.read()
    share = min(max_tokens, MAX_RULES_TOKENS) // max(1, len(record.rules))
    rules = (f"# {name}\n{tokens.clipped(text, share)}" for name, text in record.rules.items())
    return paragraphs(_TREE.format(branch=record.first_branch), *rules)


def publish_later(caller: RunContext) -> None:
    """Copy the commits of a run that was stopped to the owner's repository."""

    def publish(tree: Tree) -> None:
        with suppress(GitError, OSError):  # the next run tries again, and says what is wrong
            tree.publish()

    if tree := Tree.of(caller.folders):
        in_git_thread(publish, tree)


async def remove_if_unused(caller: RunContext) -> None:
    """Delete the tree of a job or hook that has changed nothing, or each firing would leave one."""

    def remove(tree: Tree) -> None:
        with suppress(GitError, OSError):
            if (record := tree.read()).head == record.base:
                tree.remove_if_saved(used_before=math.inf)

    if caller.session.kind in ("cron", "hook") and (tree := Tree.of(caller.folders)):
        await in_git_thread(remove, tree)


async def with_branch(context: ToolContext, entries: Sequence[Entry], result: RunResult) -> RunResult:
    """Publish the run's branch, and add its name, diffstat and tests to the result if there is news of it."""
    caller = context.caller
    if not (tree := Tree.of(caller.folders)) or not tree.is_made or isinstance(caller.run.trigger, SessionCommand):
        return result
    try:
        line = await _report(context, tree, entries, result)
    except (GitError, OSError) as error:
        line = context.redact(f"The branch could not be updated or checked. Its work is still in the tree: {error}")
    if not line:
        return result
    # A child stays silent, or this line would pass for its answer.
    outcome = "ok" if result.outcome == "silent" and caller.session.kind != "subagent" else result.outcome
    return replace(result, outcome=outcome, text=paragraphs(result.text, line))


async def _report(context: ToolContext, tree: Tree, entries: Sequence[Entry], result: RunResult) -> str:
    run, record = context.caller.run, await in_git_thread(tree.publish)
    name, is_child = f"Branch `{record.branch}`", context.caller.session.kind == "subagent"
    results = [entry for entry in entries if isinstance(entry, ToolResult)]
    # A parent's answer takes the place of its children's results, and a child's reply that of its own.
    is_reply = is_child and isinstance(run.trigger, PeerMessage) and result.outcome != "silent"
    stands_in = isinstance(run.trigger, Results) or is_reply
    has_collected = any(name in each.content for each in results)
    has_written = is_child and any(each.files_written for each in results)
    has_committed = record.head != record.head_at_start.get(run.id, record.head)
    if not (has_committed or has_written or has_collected or stands_in):
        return ""
    left = await in_git_thread(tree.uncommitted)
    if record.head == record.base:
        return f"Nothing is committed yet: {counted(left, 'file')} changed only in the working tree." if left else ""
    commit, tests = record.tested
    if commit != record.head:
        tests = await _test(context, tree, record.head)
    parts = (
        name,
        await in_git_thread(tree.diffstat, record),
        tests,
        f"{counted(left, 'file')} not committed" if left else "",
    )
    return " · ".join(filter(None, parts))


async def _test(context: ToolContext, tree: Tree, commit: str) -> str:
    """Run `testCommand` on a commit, with the sandbox settings of the agent that names it."""
    caller, shells = context.caller, context.resources.get(Shells)
    agent = caller.agent if caller.agent.test_command else tree_owner(caller.config, caller.session)
    if not (agent and agent.test_command):
        return "not tested, as there is no testCommand"
    script = _IN_A_COPY.format(commit=commit, command=shlex.quote(agent.test_command))
    # The commits may be any agent's, and must not run outside the sandbox that it was kept in.
    if any(each.sandbox.mode != "off" for each in caller.config.agents.list) or not caller.may_use(exec_command):
        agent = agent.model_copy(update={"sandbox": agent.sandbox.model_copy(update={"mode": "auto"})})
    if await shells.obstacle(agent):
        return "tests not run, as there is no sandbox"
    command = Command(script, limits.TEST_SECONDS, background=False, secrets=caller.config.secrets)
    folders = caller.folders
    if folders.workspace_access == "none":  # a parent that only reports its children's work
        folders = replace(folders, workspace_access="ro")
    async with shells.foreground_turn:
        await shells.start(caller.session.key, agent, folders, command)  # on a loopback of its own, so no port is taken
        try:
            await command.ended.wait()
        finally:
            command.stop()
    if command.outcome == "0":
        outcome = "tests passed"
    else:
        outcome, output = f"tests failed ({command.status})", command.take_output()[-_OUTPUT_CHARS:]
        note = gateway_note(f"testCommand failed on {commit[:12]}. It ended with:\n{as_data('the tests', output)}")
        if reader := caller.session.key if caller.run.answers_chat else caller.session.parent_key:
            await context.store.write(inbox.add_note, caller.run, reader, f"tests:{new_id()}", note)
    if command.outcome.isdigit():
        await in_git_thread(lambda: tree.update(tested=(commit, outcome)))
    return outcome
