"""Checks a Slack app's tokens and scopes, and looks for a competing client."""

import aiohttp

from channels import http
from channels.checks import Check, Finding, failure
from channels.errors import ChannelDown
from channels.slack import SlackSettings
from channels.slack.api import ADD_SCOPES, BAD_TOKEN, OPTIONAL_SCOPES, Api, Failure


async def check(name: str, settings: SlackSettings, probe: bool) -> Check:
    api = Api(name, settings.bot_token, settings.api_url, settings.proxy)
    try:
        me = await api.sign_in()
        yield Finding("ok", f"The bot token is that of {me.user} in workspace {me.team}.")
        for scope in sorted(api.lacking):
            yield Finding("warning", f"Without the scope {scope}, {OPTIONAL_SCOPES[scope]}.", ADD_SCOPES)
    except Failure as error:
        yield failure(str(error.as_channel_down()), key=error.code in BAD_TOKEN)
        if error.transient:
            return
    if not settings.app_token:
        return
    try:
        url = await api.socket_url(settings.app_token)
    except Failure as error:
        yield failure(str(error.as_channel_down()))
    except ChannelDown as down:
        yield failure(str(down), key=True)
    else:
        yield Finding("ok", "The app token opens Socket Mode.")
        if probe:
            yield await _count_connections(url, api.proxy)


async def _count_connections(url: str, proxy: str | None) -> Finding:
    try:
        async with http.session(proxy) as session, session.ws_connect(url) as socket:
            hello = await socket.receive_json()
    except aiohttp.ClientError:  # Its text has the socket's secret address.
        return Finding("error", "Slack's socket did not open.", "Check that the network allows WebSockets.")
    if hello.get("num_connections", 1) > 1:
        text = "Another program is connected to this app, and each message goes to only one."
        return Finding("error", text, "Stop it, or give each its own app.")
    return Finding("ok", "No other program is connected to the app.")
