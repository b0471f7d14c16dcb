"""The route tester: what `baton route` says, in a form."""

from channels.types import Author
from gateway.config import TERMINAL
from gateway.config.problems import unknown
from gateway.config.values import checked_id
from gateway.engine.inbound.explain import explained
from gateway.routing import Origin, platform_of
from gateway.server.web.dashboard.page_request import PageError, PageRequest, Values
from gateway.store import access, places
from gateway.store.database import Db


def page(db: Db, request: PageRequest) -> Values:
    values: Values = {"channels": [*request.config.channels, TERMINAL], "facts": None, "mistake": ""}
    if not (channel := request.text("channel")):
        return values
    if channel not in values["channels"]:
        return values | {"mistake": unknown("channel", channel, values["channels"])}
    try:
        return values | {"facts": explained(request.config, _origin(db, request, channel), access.grants(db))}
    except PageError as problem:
        return values | {"mistake": str(problem)}


def _id(name: str, text: str) -> str | None:
    try:
        return checked_id(text) if text else None
    except ValueError as error:
        raise PageError(f"{name}: {error}") from None


def _origin(db: Db, request: PageRequest, channel: str) -> Origin:
    platform = platform_of(request.config, channel)
    group, thread, space = (_id(name, request.text(name)) for name in ("group", "thread", "space"))
    sender = _id("user", request.text("user").removeprefix(f"{platform}:")) or "<userId>"
    roles = tuple(_id("roles", each) or "" for each in request.text("roles").replace(",", " ").split())
    if group and channel == TERMINAL:
        raise PageError("The terminal has no groups.")
    if roles and not (platform == "discord" and group):
        raise PageError("Only a Discord group has roles.")
    if space and not (platform == "slack" or (platform == "discord" and group)):
        raise PageError("Only Slack has a workspace, and only a Discord group has a server.")
    return Origin(
        channel=channel,
        kind="group" if group else "direct",
        chat=group or sender,
        author=Author(sender, sender, roles=roles, team=space if platform == "slack" else None),
        thread=thread,
        space=space,
        former_chats=places.former_ids(db, channel, group) if group else (),
    )
