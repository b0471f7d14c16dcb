"""/changes: lists the approved changes to persona files and skills, and takes them back."""

import threading
from datetime import datetime
from pathlib import PurePath

from gateway.agent.tool import ToolError
from gateway.backends.workspace import changes as record
from gateway.backends.workspace import revisions
from gateway.backends.workspace.changes import Change
from gateway.backends.workspace.disk import Disk
from gateway.backends.workspace.folders import Home, home_of
from gateway.config.document import USER_FILE
from gateway.engine.commands.command import CommandContext
from gateway.sessions.runs.run_context import folders_of

_MAX_PER_FILE = 10
Found = tuple[str, Home, Change]
"""A change, after its file's name as it is shown."""


def changes(ctx: CommandContext) -> str:
    """All of it is file work. An undo is safe to repeat, so it too can be done outside the transaction."""
    return ctx.looked_up(_answer)


def _answer(ctx: CommandContext) -> str:
    found, (action, *rest) = _all(ctx), ctx.arguments.split() or [""]
    if not action:
        return _listed(ctx, [each for each in found if not each[2].undone_by])
    if action.lower() != "undo":
        return f"Send {ctx.format_command('changes')} or {ctx.format_command('changes', 'undo [FILE]')}."
    if repeated := [label for label, _, change in found if change.undone_by == ctx.row.source_id]:
        return f"Took back the last change to `{repeated[0]}`."
    name = " ".join(word for word in rest if word != "force").strip("`")
    standing = [each for each in found if not each[2].undone_by and name in ("", each[0], each[2].name)]
    if not standing:
        return "There is no change to that file." if name else "There is no change to undo."
    return _undo(ctx, *standing[-1], force="force" in rest)


def _all(ctx: CommandContext) -> list[Found]:
    """The changes that this audience may see, oldest first. A child may have made one in its own workspace."""
    audience, found = ctx.session.audience, []
    for agent in ctx.config.agents.list:
        home, is_own = home_of(ctx.config, agent, audience), agent.id == ctx.agent.id
        if is_own or audience == "owner" or not agent.workspace:
            shown = (each for each in record.read(home) if audience == "owner" or PurePath(each.name).name != USER_FILE)
            found += [(each.name if is_own else f"{agent.id}:{each.name}", home, each) for each in shown]
    return sorted(found, key=lambda each: (each[2].at, each[2].number))


def _listed(ctx: CommandContext, found: list[Found]) -> str:
    if not found:
        return "No change to a persona file or a skill has been approved."
    lines = []
    for label in dict.fromkeys(label for label, _, _ in found):
        own = [change for other, _, change in found if other == label]
        lines += [f"`{label}`", ""]
        lines += [f"- {len(own) - _MAX_PER_FILE} earlier"] if len(own) > _MAX_PER_FILE else []
        for change in own[-_MAX_PER_FILE:]:
            at = datetime.fromisoformat(change.at).astimezone(ctx.config.zone)
            lines.append(f"- {at:%Y-%m-%d %H:%M}: lines added {change.added}, removed {change.removed}")
        lines.append("")
    return "\n".join([*lines, f"{ctx.format_command('changes', 'undo')} takes back the last, to `{found[-1][0]}`."])


def _undo(ctx: CommandContext, label: str, home: Home, change: Change, *, force: bool) -> str:
    disk = Disk(folders_of(ctx.config, ctx.session), threading.Event())
    try:
        copy = revisions.undo(disk, home, change.number, ctx.row.source_id, force=force)
    except revisions.EditedSince:
        again = ctx.format_command("changes", f"undo {label} force")
        return f"`{label}` has been edited since, so I left it. {again} undoes that too, and keeps a copy."
    except (ToolError, OSError) as error:
        return f"`{label}` could not be put back: {getattr(error, 'strerror', error)}"
    kept = f" The edited version is `{copy.relative_to(ctx.config.state_dir)}` in stateDir." if copy else ""
    return f"Took back the last change to `{label}`.{kept}"
