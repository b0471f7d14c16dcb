"""baton route"""

from dataclasses import replace
from typing import Annotated, Any

import typer

from channels.types import Author
from gateway import routing
from gateway.cli.shared import ConfigOption, JsonOption, config_of, fail, printable, to_json, transaction
from gateway.config import TERMINAL, Config
from gateway.config.problems import unknown
from gateway.config.values import checked_id
from gateway.routing import Grants, Origin

_STRANGER = "<userId>"
_LET_IN = {"allow": "yes", "pair": "no, they get a pairing code", "refuse": "no"}


def route(
    ctx: typer.Context,
    channel: Annotated[str, typer.Option(help="A name from channels, or terminal.")],
    group: Annotated[str | None, typer.Option(help="The group's or channel's id. Without it, a DM.")] = None,
    user: Annotated[str | None, typer.Option(help="The sender's id. Without it, a stranger.")] = None,
    thread: Annotated[str | None, typer.Option(help="The thread's or Telegram topic's id.")] = None,
    guild: Annotated[str | None, typer.Option(help="The Discord server's id.")] = None,
    team: Annotated[str | None, typer.Option(help="The Slack workspace's id.")] = None,
    role: Annotated[list[str] | None, typer.Option(help="A Discord role id of the sender. Repeatable.")] = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Explain whether a message would be let in, and which agent would answer it. Sends nothing."""
    config = config_of(ctx, config_path)
    if channel not in (names := [*config.channels, TERMINAL]):
        fail(f"--channel: {unknown('channel', channel, names)}")
    platform = routing.platform_of(config, channel)
    for option, value, needed in (("guild", guild, "discord"), ("role", role, "discord"), ("team", team, "slack")):
        if value and platform != needed:
            fail(f"--{option}: only a {needed} channel has this, and {channel} is not one")
    if group is None and (guild or role):
        fail("a DM has no guild and no roles; add --group")
    if group is not None and channel == TERMINAL:
        fail("--group: the terminal has no groups")
    # /whoami shows the sender with the platform in front.
    sender = _STRANGER if user is None else _id("user", user.removeprefix(f"{platform}:"))
    origin = Origin(
        channel=channel,
        kind="direct" if group is None else "group",
        chat=sender if group is None else _id("group", group),
        author=Author(sender, sender, roles=tuple(_id("role", each) for each in role or ()), team=team),
        thread=None if thread is None else _id("thread", thread),
        space=_id("guild", guild) if guild is not None else _id("team", team) if team is not None else None,
    )
    from gateway.engine.inbound.explain import explained

    facts = explained(config, *_with_stored(config, origin))
    typer.echo(to_json(facts, indent=2) if as_json else printable(_in_words(config, facts)))


def _id(option: str, value: str) -> str:
    try:
        return checked_id(value.strip())
    except ValueError as error:
        fail(f"--{option}: {error}")


def _with_stored(config: Config, origin: Origin) -> tuple[Origin, Grants]:
    """Asking a question must not create the store."""
    if not (config.database or (config.state_dir / "baton.db").exists()):
        return origin, Grants()
    from gateway.store import access, places

    with transaction(config) as db:
        former = places.former_ids(db, origin.channel, origin.chat) if origin.kind == "group" else ()
        return replace(origin, former_chats=former), access.grants(db)


def _in_words(config: Config, facts: dict[str, Any]) -> str:
    def rule(each: dict[str, Any]) -> str:
        return f"bindings[{each['index']}] ({config.path.name}:{each['line']}, {each['agent']}): {each['reason']}"

    won = [rule(each) for each in facts["bindings"] if each["won"]]
    rows = [
        ("agent", facts["agent"]),
        ("session", facts["sessionKey"]),
        ("audience", facts["audience"]),
        ("sender", facts["role"]),
        ("tools", ", ".join(facts["tools"]) or "none"),
        ("let in", f"{_LET_IN[facts['access']['verdict']]}: {facts['access']['reason']}"),
        *([("mention", "needed")] if facts["requireMention"] else []),
        *([] if facts["channelEnabled"] else [("channel", "off (no token)")]),
        ("won", won[0] if won else "the default agent: no binding matches"),
        *(("lost", rule(each)) for each in facts["bindings"] if not each["won"]),
    ]
    return "\n".join(f"{label:<10}{text}" for label, text in rows)
