"""The Bolt app: its listeners store each message, slash command and button press before Bolt acknowledges it."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable

from slack_bolt import BoltResponse
from slack_bolt.async_app import AsyncAck, AsyncApp
from slack_bolt.authorization import AuthorizeResult
from slack_bolt.error import BoltUnhandledRequestError

from channels.protocol import Host
from channels.slack.api import SDK_LOG, Api, Failure, Json
from channels.slack.directory import Directory
from channels.slack.inbound import Translator, edit_event, fingerprint
from channels.slack.intake import Intake

NOT_A_MEMBER = "I am not in this conversation. Invite me to it, or use the command in a direct message to me."


def build_app(
    api: Api,
    host: Host,
    intake: Intake,
    translator: Translator,
    directory: Directory,
    on_failure: Callable[[Exception], None],
) -> AsyncApp:
    """Make the Bolt app. If a listener raises, its request stays unacknowledged and `on_failure` gets the error."""

    async def authorize(team_id: str | None) -> AuthorizeResult:
        """Give Bolt the bot's token. Its default calls `auth.test`, and drops the event if that fails."""
        return AuthorizeResult(enterprise_id=None, team_id=team_id, bot_token=api.client.token)

    app = AsyncApp(
        name="slack_bolt.app",  # Bolt gives the logger of this name the level of SDK_LOG.
        logger=SDK_LOG,
        client=api.client,
        authorize=authorize,
        process_before_response=True,  # By default, an event is acknowledged before its listener runs.
        ignoring_self_events_enabled=False,  # The bot's own messages tell which threads it is in.
        raise_error_for_unhandled_request=True,
    )

    @app.event(re.compile("^(message|app_mention)$"))
    async def on_message(event: Json, body: Json) -> None:
        chat, me = event["channel"], await api.identity()
        if me.org_wide and (team := body.get("context_team_id") or body.get("team_id")):
            directory.workspaces.setdefault(chat, team)
        if event.get("subtype") == "message_changed":
            if not me.wrote(event["message"]) and _is_edit(event):
                await intake.live_message(chat, edit_event(event["message"], event["ts"]))
        elif event.get("edited"):  # An edit that mentions the bot comes as an `app_mention` too.
            await intake.live_message(chat, edit_event(event))
        elif not event.get("hidden"):
            await intake.live_message(chat, event)

    @app.event("member_joined_channel")
    async def on_join(event: Json) -> None:
        if event["user"] == (await api.identity()).user:
            await intake.joined(event["channel"], event.get("event_ts") or f"{time.time():.6f}")

    @app.event("channel_id_changed")
    async def on_new_id(event: Json) -> None:
        await intake.moved(event["old_channel_id"], event["new_channel_id"])

    @app.command(re.compile(".*"))
    async def on_slash_command(command: Json, ack: AsyncAck) -> BoltResponse:
        if not await _is_member(api, command["channel_id"]):
            return await ack(NOT_A_MEMBER)
        await intake.live_command(await translator.slash_command(command, [item.name for item in host.menu]))
        return await ack()

    @app.middleware
    async def on_press(body: Json, ack: AsyncAck, next: Callable[[], Awaitable[None]]) -> BoltResponse | None:
        """A middleware, because action listeners match on `action_id` and a press is known by its value alone."""
        if body.get("type") == "block_actions" and "value" in body["actions"][0] and "channel" in body:
            await intake.live_command(await translator.press(body))
            return await ack()
        await next()
        return None

    @app.error
    async def on_error(error: Exception) -> BoltResponse:
        if isinstance(error, BoltUnhandledRequestError):
            return BoltResponse(status=200)  # Unless it is acknowledged, Slack sends it again.
        on_failure(error)
        return BoltResponse(status=500)

    return app


def _is_edit(change: Json) -> bool:
    """Whether the author changed the message. Slack also reports link previews, transcripts and new replies so."""
    message, before = change["message"], change.get("previous_message")
    return fingerprint(message) != fingerprint(before) if before else "edited" in message


async def _is_member(api: Api, chat: str) -> bool:
    """Whether the bot is in the chat. A slash command can be typed anywhere, even in other people's DMs."""
    try:
        async with asyncio.timeout(1):
            info = await api.call("conversations_info", channel=chat)
    except TimeoutError:
        return True
    except Failure as failure:
        return failure.code != "channel_not_found"
    return bool(info["channel"].get("is_member", True))
