"""/block and /unblock: shutting a person or a chat out, and letting them back in."""

from gateway.config import platforms
from gateway.config.ids import checked_id
from gateway.config.problems import nearest, unknown
from gateway.engine.commands.command import CommandContext
from gateway.routing import platform_of
from gateway.routing.formatting import counted
from gateway.sessions.runs import revoke
from gateway.store import access


def block(ctx: CommandContext) -> str:
    if not ctx.arguments:
        return _listing(ctx)
    try:
        scope, subject = _target(ctx, "block")
    except ValueError as error:
        return f"Nobody was blocked: {error}."
    config, platform = ctx.config, platform_of(ctx.config, scope)
    person = f"{platform}:{subject}"
    if person in (*config.owner, *access.owners(ctx.db)):
        return f"`{person}` is the owner, who can't be blocked."
    if ctx.row.role != "owner" and person in (*config.admins, ctx.row.sender):
        return f"`{person}` is an admin, whom only the owner can block."
    paused = revoke.block(ctx.db, config, scope, subject)
    jobs = f", with {counted(paused, 'job')} paused" if paused else ""
    undo = ctx.format_command("unblock", f"{scope}:{subject}")
    return f"Blocked `{scope}:{subject}`. Any work of theirs is stopped{jobs}. To undo it: `{undo}`"


def unblock(ctx: CommandContext) -> str:
    if not ctx.arguments:
        return _listing(ctx)
    try:
        scope, subject = _target(ctx, "unblock")
    except ValueError as error:
        return f"Nobody was unblocked: {error}."
    db, config = ctx.db, ctx.config
    lifted = revoke.unblock(db, config, scope, subject)
    if left := revoke.still_blocked_by(db, config, scope, subject):
        return f"`{scope}:{subject}` is still blocked, by {' and '.join(left)}."
    if not lifted:
        return f"`{scope}:{subject}` is not blocked. {ctx.format_command('block')} lists who is."
    return f"Unblocked `{scope}:{subject}`. Jobs that were paused wait for {ctx.format_command('cron', 'resume ID')}."


def _listing(ctx: CommandContext) -> str:
    if rows := access.block_rows(ctx.db):
        return "\n".join(["Blocked:", "", *(f"- `{row.label}`" for row in rows)])
    return f"Nobody is blocked. To shut out a person or a chat: `{ctx.format_command('block', 'CHANNEL:ID')}`"


def _target(ctx: CommandContext, command: str) -> tuple[str, str]:
    """Parse the argument into a channel or platform, and an id. A bare id belongs to this chat's platform."""
    config, typed = ctx.config, ctx.arguments.strip("`")
    example = ctx.format_command(command, f"{platforms.example()}:12345")
    if len(typed.split()) != 1:
        raise ValueError(f"give one id, as in `{example}`")
    # A block outlives its channel's place in the file, and must still be possible to lift.
    stale = {row.label: row for row in access.block_rows(ctx.db, [typed.partition(":")[2]])}
    if command == "unblock" and typed in stale:
        return stale[typed].scope, stale[typed].subject
    scopes = {name.lower(): name for each, bot in config.channels.items() for name in (bot.type, each)}
    named, colon, subject = typed.partition(":")
    here = platforms.get(platform_of(config, ctx.row.channel))
    has_own_colon = named == "team" or (here.name in scopes and here.ids.kinds(typed) and not nearest(named, scopes))
    if not colon or (has_own_colon and named not in scopes):
        named, subject = here.name, typed
        if named not in scopes:
            raise ValueError(f"put the channel before the id, as in `{example}`")
    if named.lower() not in scopes:
        raise ValueError(unknown("channel", named, scopes.values()) if scopes else "no channel is set up")
    if not subject:
        raise ValueError("the id after the colon is missing")
    scope = scopes[named.lower()]
    platform = platforms.get(platform_of(config, scope))
    checked_id(subject.removeprefix("team:"), [platform])
    if not platform.ids.kinds(subject):
        raise ValueError(f"that is not an id on {platform.name}; `baton why` shows the ids of those who wrote")
    return scope, platform.ids.canonical(subject)
