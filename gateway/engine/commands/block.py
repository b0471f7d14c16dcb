"""/block and /unblock"""

from gateway.config.ids import possible_kinds
from gateway.config.problems import unknown
from gateway.config.values import checked_id
from gateway.engine.commands.command import Asked
from gateway.routing import platform_of
from gateway.routing.formatting import counted
from gateway.sessions.runs import revoke
from gateway.store import access, blocks


def block(asked: Asked) -> str:
    if not asked.arguments:
        return _listing(asked)
    try:
        scope, subject = _target(asked, "block")
    except ValueError as error:
        return f"Nobody was blocked: {error}."
    config, platform = asked.config, platform_of(asked.config, scope)
    person = f"{platform}:{subject}"
    if person in (*config.owner, *access.owners(asked.db)):
        return f"`{person}` is the owner, who can't be blocked."
    if asked.row.role != "owner" and person in (*config.admins, asked.row.sender):
        return f"`{person}` is an admin, whom only the owner can block."
    paused = revoke.block(asked.db, config, scope, subject)
    jobs = f", with {counted(paused, 'job')} paused" if paused else ""
    undo = asked.spell("unblock", f"{scope}:{subject}")
    return f"Blocked `{scope}:{subject}`. Any work of theirs is stopped{jobs}. To undo it: `{undo}`"


def unblock(asked: Asked) -> str:
    if not asked.arguments:
        return _listing(asked)
    try:
        scope, subject = _target(asked, "unblock")
    except ValueError as error:
        return f"Nobody was unblocked: {error}."
    db, config = asked.db, asked.config
    lifted = revoke.unblock(db, config, scope, subject)
    left = revoke.still_blocked_by(db, config, scope, subject)
    if left:
        return f"`{scope}:{subject}` is still blocked, by {' and '.join(left)}."
    if not lifted:
        return f"`{scope}:{subject}` is not blocked. {asked.spell('block')} lists who is."
    return f"Unblocked `{scope}:{subject}`. Jobs that were paused wait for {asked.spell('cron', 'resume ID')}."


def _listing(asked: Asked) -> str:
    if rows := blocks.rows(asked.db):
        return "\n".join(["Blocked:", "", *(f"- `{row.label}`" for row in rows)])
    return f"Nobody is blocked. To shut out a person or a chat: `{asked.spell('block', 'CHANNEL:ID')}`"


def _target(asked: Asked, command: str) -> tuple[str, str]:
    """The channel or platform, and the id. An id by itself is one of this chat's platform."""
    config, typed = asked.config, asked.arguments.strip("`")
    if len(typed.split()) != 1:
        raise ValueError(f"give one id, as in `{asked.spell(command, 'telegram:12345')}`")
    # A block outlives its channel's place in the file, and must still be possible to lift.
    stale = {row.label: row for row in blocks.rows(asked.db, [typed.partition(":")[2]])}
    if command == "unblock" and typed in stale:
        return stale[typed].scope, stale[typed].subject
    scopes = {name.lower(): name for each, bot in config.channels.items() for name in (bot.type, each)}
    named, colon, subject = typed.partition(":")
    if not colon or (named == "team" and named not in scopes):
        named, subject = platform_of(config, asked.row.channel), typed
        if named not in scopes:
            raise ValueError(f"put the channel before the id, as in `{asked.spell(command, 'telegram:12345')}`")
    if named.lower() not in scopes:
        raise ValueError(unknown("channel", named, scopes.values()) if scopes else "no channel is set up")
    if not subject:
        raise ValueError("the id after the colon is missing")
    scope = scopes[named.lower()]
    checked_id(subject.removeprefix("team:"))
    if not possible_kinds(platform := platform_of(config, scope), subject):
        raise ValueError(f"that is not an id on {platform}; `baton why` shows the ids of those who wrote")
    return scope, subject
