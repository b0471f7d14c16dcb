"""The pull_request tool: after the owner's approval, the gateway pushes a request's branch and opens one."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from gateway.agent.tool import ApprovalCheck, Output, Proposal, ToolError, as_json
from gateway.backends.workspace import github
from gateway.backends.workspace.git import GitError
from gateway.backends.workspace.github import Target
from gateway.backends.workspace.tree import Record, Tree, in_git_thread
from gateway.tools.tool import ToolContext, tool

_MAX_TITLE_CHARS, _MAX_BODY_CHARS = 256, 65_536  # GitHub's
_COMMITS_SHOWN = 20
_REASON = "it publishes these commits"


async def _always(_context: ToolContext, _arguments: dict[str, Any]) -> ApprovalCheck:
    return ApprovalCheck(needs_approval=_REASON)


async def _propose(context: ToolContext, title: str, body: str = "") -> Proposal:
    """Describe what would be published now. An approval holds only for a proposal with the same digest."""
    tree, title, body = Tree.of(context.folders), context.redact(" ".join(title.split())), context.redact(body)
    assert tree, "the tool is withheld without one"
    if not 0 < len(title) <= _MAX_TITLE_CHARS or len(body) > _MAX_BODY_CHARS:
        raise ToolError(f"Give a title of 1 to {_MAX_TITLE_CHARS} characters, and a body of up to {_MAX_BODY_CHARS}.")
    with _failing_as("Nothing was pushed"):
        record = await in_git_thread(tree.publish)
        if record.head == record.base:
            raise ToolError("The branch has no commits. Commit the work first.")
        target = await in_git_thread(Target.of, tree.git, record)
        facts = await in_git_thread(_facts, tree, record, target)
    return Proposal(
        action="push a branch and open a pull request",
        shown=context.redact("\n".join([*facts, f"title: {title}", "body: " + body.replace("\n", "\n  ")])),
        reason=_REASON,
        digest=hashlib.sha256(as_json([record.branch, record.head, vars(target), title, body]).encode()).hexdigest(),
        outdated="Nothing was pushed: the branch has changed since the owner was shown it. Call this again.",
        apply=partial(_publish, context, tree, record, target, title, body),
    )


@tool(group="runtime", repeatable=True, check_approval=_always, propose=_propose)
async def pull_request(context: ToolContext, title: str, body: str = "") -> str:
    """Push the branch's commits and open or update its pull request. The owner is asked first."""
    raise ToolError("Refused: only what the owner has been shown is pushed.")


def _facts(tree: Tree, record: Record, target: Target) -> list[str]:
    # The owner's own unpushed commits below the branch would go along, so they are listed too.
    commits = tree.git("rev-list", "--oneline", record.head, "--not", "--remotes=origin").splitlines()
    more = [f"and {len(commits) - _COMMITS_SHOWN} more"] if len(commits) > _COMMITS_SHOWN else []
    tested, outcome = record.tested
    return [
        f"repository: {target.owner}/{target.name}",
        f"branch: {record.branch} at {record.head[:12]}, into {target.base}",
        f"changes: {tree.diffstat(record)}; {outcome if tested == record.head else 'not tested'}",
        "commits that origin lacks:" + ("" if commits else " none"),
        *(f"  {line[:100]}" for line in [*commits[:_COMMITS_SHOWN], *more]),
    ]


async def _publish(context: ToolContext, tree: Tree, record: Record, target: Target, title: str, body: str) -> Output:
    config = context.caller.config

    def push() -> None:
        github.push(tree.git, record, target, config.github)
        tree.update(pushed=record.head)

    with _failing_as("Nothing was pushed"):
        await in_git_thread(push)
    with _failing_as("The branch was pushed, but no pull request is confirmed. Calling this again is safe"):
        link, is_new = await github.open_pull_request(config.github, target, record.branch, title, body)
    return Output(f"Opened {link}" if is_new else f"Pushed to the open pull request {link}. Its text is unchanged.")


@contextmanager
def _failing_as(what: str) -> Iterator[None]:
    try:
        yield
    except (GitError, OSError) as error:
        raise ToolError(f"{what}: {error}") from None
