"""The route tester: what `baton route` says, in a form."""

from dataclasses import replace

from gateway.config import TERMINAL, platforms
from gateway.config.problems import unknown
from gateway.engine.inbound.explain import explain_route
from gateway.routing import Origin, platform_of
from gateway.routing.origin import typed_origin
from gateway.server.web.dashboard.page_request import PageError, PageRequest, Values
from gateway.store import access, places
from gateway.store.database import Db


def page(db: Db, request: PageRequest) -> Values:
    values: Values = {"channels": [*request.config.channels, TERMINAL], "facts": None, "mistake": ""}
    values["fill_in"] = platforms.fill_in
    if not (channel := request.text("channel")):
        return values
    if channel not in values["channels"]:
        return values | {"mistake": unknown("channel", channel, values["channels"])}
    try:
        return values | {"facts": explain_route(request.config, _origin(db, request, channel), access.grants(db))}
    except PageError as problem:
        return values | {"mistake": str(problem)}


def _origin(db: Db, request: PageRequest, channel: str) -> Origin:
    fields = platforms.get(platform_of(request.config, channel)).match_fields
    typed = {name: request.text(name) or None for name in ("user", "group", "thread")}
    space, roles = request.text("space") or None, request.text("roles").replace(",", " ").split()
    if roles and not ("roles" in fields and typed["group"]):
        raise PageError(platforms.fill_in("Only a {roles} group has roles."))
    if space and not ("team_id" in fields or ("guild_id" in fields and typed["group"])):
        raise PageError(platforms.fill_in("Only {team_id} has a workspace, and only a {guild_id} group has a server."))
    try:
        origin = typed_origin(
            request.config, channel, roles, **typed, **{"team" if "team_id" in fields else "guild": space}
        )
    except ValueError as error:
        raise PageError(str(error)) from None
    return replace(origin, former_chats=places.former_ids(db, channel, origin.chat) if typed["group"] else ())
