from dataclasses import replace
from typing import Annotated, Any

import typer

from gateway import routing
from gateway.cli.shared import ConfigOption, JsonOption, config_of, fail, printable, to_json, transaction
from gateway.config import TERMINAL, Config, platforms
from gateway.config.platforms import fill_in
from gateway.config.problems import unknown
from gateway.engine.inbound.explain import explain_route
from gateway.routing import Grants, Origin
from gateway.routing.origin import typed_origin
from gateway.store import access, places

_LET_IN = {"allow": "yes", "pair": "no, they get a pairing code", "refuse": "no"}


def route(
    channel: Annotated[str, typer.Option(help="A name from channels, or terminal.")],
    group: Annotated[str | None, typer.Option(help="The group's or channel's id. Without it, a DM.")] = None,
    user: Annotated[str | None, typer.Option(help="The sender's id. Without it, a stranger.")] = None,
    thread: Annotated[str | None, typer.Option(help="The thread's or topic's id.")] = None,
    guild: Annotated[str | None, typer.Option(help=fill_in("The {guild_id} server's id."))] = None,
    team: Annotated[str | None, typer.Option(help=fill_in("The {team_id} workspace's id."))] = None,
    role: Annotated[
        list[str] | None, typer.Option(help=fill_in("A {roles} role id of the sender. Repeatable."))
    ] = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    config = config_of(config_path)
    if channel not in (names := [*config.channels, TERMINAL]):
        fail(f"--channel: {unknown('channel', channel, names)}")
    platform = platforms.get(routing.platform_of(config, channel))
    for option, value, field in (("guild", guild, "guild_id"), ("role", role, "roles"), ("team", team, "team_id")):
        if value and field not in platform.match_fields:
            needed = " or ".join(each.name for each in platforms.having(field))
            fail(f"--{option}: only a {needed} channel has this, and {channel} is not one")
    if group is None and (guild or role):
        fail("a DM has no guild and no roles; add --group")
    try:
        origin = typed_origin(
            config, channel, role or (), user=user, group=group, thread=thread, guild=guild, team=team
        )
    except ValueError as error:
        fail(f"--{error}")
    facts = explain_route(config, *_with_stored(config, origin))
    typer.echo(to_json(facts) if as_json else printable(_format(config, facts)))


def _with_stored(config: Config, origin: Origin) -> tuple[Origin, Grants]:
    """Add the chat's former ids and the grants from the store. A missing store is not created."""
    if not (config.database or (config.state_dir / "baton.db").exists()):
        return origin, Grants()
    with transaction(config) as db:
        former = places.former_ids(db, origin.channel, origin.chat) if origin.kind == "group" else ()
        return replace(origin, former_chats=former), access.grants(db)


def _format(config: Config, facts: dict[str, Any]) -> str:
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
