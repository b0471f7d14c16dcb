"""The route tester: what `baton route` says, in a form."""

from channels.types import Author
from gateway.config import TERMINAL
from gateway.config.problems import unknown
from gateway.config.values import checked_id
from gateway.engine.inbound.explain import explained
from gateway.routing import Origin, platform_of
from gateway.server.web.dashboard.page_request import PageRequest, Problem, Values
from gateway.store import access, places
from gateway.store.database import Db


def page(db: Db, visit: PageRequest) -> Values:
    values: Values = {"channels": [*visit.config.channels, TERMINAL], "facts": None, "mistake": ""}
    if not (channel := visit.text("channel")):
        return values
    if channel not in values["channels"]:
        return values | {"mistake": unknown("channel", channel, values["channels"])}
    try:
        return values | {"facts": explained(visit.config, _origin(db, visit, channel), access.grants(db))}
    except Problem as problem:
        return values | {"mistake": str(problem)}


def _id(name: str, text: str) -> str | None:
    try:
        return checked_id(text) if text else None
    except ValueError as error:
        raise Problem(f"{name}: {error}") from None


def _origin(db: Db, visit: PageRequest, channel: str) -> Origin:
    platform = platform_of(visit.config, channel)
    group, thread, space = (_id(name, visit.text(name)) for name in ("group", "thread", "space"))
    sender = _id("user", visit.text("user").removeprefix(f"{platform}:")) or "<userId>"
    roles = tuple(_id("roles", each) or "" for each in visit.text("roles").replace(",", " ").split())
    if group and channel == TERMINAL:
        raise Problem("The terminal has no groups.")
    if roles and not (platform == "discord" and group):
        raise Problem("Only a Discord group has roles.")
    if space and not (platform == "slack" or (platform == "discord" and group)):
        raise Problem("Only Slack has a workspace, and only a Discord group has a server.")
    return Origin(
        channel=channel,
        kind="group" if group else "direct",
        chat=group or sender,
        author=Author(sender, sender, roles=roles, team=space if platform == "slack" else None),
        thread=thread,
        space=space,
        former_chats=places.former_ids(db, channel, group) if group else (),
    )
