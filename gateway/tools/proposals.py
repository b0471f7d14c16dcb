"""Turns a write to a persona file or a skill into a proposal for the owner."""

import difflib
import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from channels.charsets import decode
from gateway.agent.tool import Output, Proposal, ToolError
from gateway.backends.sandbox.shells import Shells
from gateway.backends.skills.skill import BadSkill, read_skill
from gateway.backends.workspace import revisions
from gateway.backends.workspace.changes import Change
from gateway.backends.workspace.disk import Disk
from gateway.backends.workspace.folders import Home
from gateway.backends.workspace.path_policy import Place
from gateway.backends.workspace.paths import fold
from gateway.tools.tool import ToolContext

MAX_BYTES = 100_000
OUTDATED = "Nothing was changed: the file is no longer as the owner was shown it. Read it, and propose again."


async def propose(context: ToolContext, path: str, rewrite: Callable[[bytes | None], bytes]) -> Proposal | None:
    """Propose `rewrite(content)` for the file, or return None if it is not one that this run may propose for."""
    home = context.folders.proposes_in
    if home is None:
        return None

    def work(disk: Disk) -> Proposal | None:
        if (place := disk.policy.locate_for_proposing(path)) is None:
            return None
        before = disk.content(place, MAX_BYTES + 1)
        if len(before or b"") > MAX_BYTES or len(after := rewrite(before)) > MAX_BYTES:
            raise ToolError(f"That is too large to propose: the limit is {MAX_BYTES // 1000} kB.")
        # Anybody may have written a file that counts for nothing so far, so the owner is shown all of it.
        counts = disk.policy.is_obeyed(place)
        if counts and after == before:
            raise ToolError("The file already says that.")
        lines = _diff(context, before if counts else None, after)
        name = str(place.path.relative_to(place.root))
        added, removed = (sum(line[0] == sign for line in lines) for sign in "+-")
        change = Change(name, added, removed)
        digest = hashlib.sha256(repr((place.path, before, after)).encode()).hexdigest()
        apply = partial(_apply, context, home, place, change, (before, after), counts)
        label = name.replace("`", "'").replace("\n", " ")
        shown = "\n".join([f"+++ {label}", *(lines or ["(no visible difference)"])])
        reason = "the agent follows what that file says"
        return Proposal(f"change `{label}`", shown, reason, digest, OUTDATED, apply, "diff")

    return await context.workspace.on_disk(work)


def _diff(context: ToolContext, before: bytes | None, after: bytes) -> list[str]:
    def lines(content: bytes | None) -> list[str]:
        text = context.redact(decode(content or b"")).replace("\r\n", "\n")
        return text.removesuffix("\n").split("\n") if text else []

    return list(difflib.unified_diff(lines(before), lines(after), n=2, lineterm=""))[2:]


async def _apply(
    context: ToolContext, home: Home, place: Place, change: Change, versions: tuple[bytes | None, bytes], counts: bool
) -> Output:
    def work(disk: Disk) -> str:
        try:
            revisions.apply(disk, home, change, *versions)
        except revisions.EditedSince:
            raise ToolError(OUTDATED) from None
        return _problem(place.path)

    if not counts:  # commands that are running were started without a guard on it
        await context.resources.get(Shells).stop_those_that_reach(place.path)
    problem = await context.workspace.on_disk(work)
    undo = context.caller.format_command("changes", "undo")
    return Output(f"Approved: {change.name} is changed. {undo} takes it back.{problem}", files_written=(place.name,))


def _problem(path: Path) -> str:
    try:
        if fold(path.name) == "skill.md":
            read_skill(path)
    except BadSkill as problem:
        return f" It does not load as a skill yet, as {problem}."
    return ""
