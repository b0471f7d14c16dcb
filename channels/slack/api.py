"""Calls Slack's Web API, and raises every error as a `Failure`, whose text holds no token."""

import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from copy import copy
from dataclasses import dataclass
from typing import Any

import aiohttp
from slack_sdk.errors import SlackApiError, SlackClientError
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse

from channels import http
from channels.errors import ChannelDown, MessageGone, Refused, SendFailed, TryAgain

log = logging.getLogger(__name__)

# The SDK logs whole payloads and the socket's secret URL. Failures are reported from here instead.
SDK_LOG = logging.Logger("slack_sdk", logging.CRITICAL)

Json = dict[str, Any]
Call = Callable[..., Awaitable[Json]]

PAGE = 200
REQUIRED_SCOPES = (
    "chat:write",
    *(f"{kind}:{right}" for kind in ("channels", "groups", "im", "mpim") for right in ("history", "read")),
)
OPTIONAL_SCOPES = {
    "app_mentions:read": "a mention that invites the bot to a channel is missed",
    "commands": "the slash command does not work",
    "files:read": "the bot cannot open attached files",
    "files:write": "the bot cannot send files",
    "im:write": "the bot cannot start a DM",
    "reactions:write": "no reaction shows that the bot is working",
    "users:read": "people appear as ids, not names",
}
BAD_TOKEN = {
    "account_inactive",
    "invalid_auth",
    "not_allowed_token_type",
    "not_authed",
    "token_expired",
    "token_revoked",
}
# Part of the work may have been done before one of these.
_SERVER_FAULTS = {
    *("fatal_error", "file_update_failed", "internal_error", "list_record_comment_fetch_failed"),
    *("messaging_processing_failed", "request_timeout", "service_unavailable", "team_added_to_org", "update_failed"),
}
# These pass with time or by an admin's change, and nothing was done.
_NOT_NOW = {
    "accesslimited": "the workspace does not allow calls from this network",
    "external_channel_migrating": "the channel is being migrated",
    "message_limit_exceeded": "the workspace is over its plan's limit of messages",
    "org_login_required": "the workspace is being migrated",
    "two_factor_setup_required": "the workspace asks for two-factor authentication",
}
_REASONS = _NOT_NOW | {
    "channel_not_found": "the chat is gone, or the bot is not in it",
    "ekm_access_denied": "admins have suspended posting there",
    "file_deleted": "the file was deleted",
    "file_upload_size_restricted": "the workspace does not allow files of this size",
    "is_archived": "the channel is archived",
    "messages_tab_disabled": "the app's Messages tab is off, under App Home at api.slack.com/apps",
    "not_in_channel": "the bot has to be invited to the channel",
    "restricted_action": "the workspace does not let the bot post there",
    "restricted_action_read_only_channel": "the channel is read-only",
    "restricted_action_thread_locked": "the thread is locked",
    "restricted_action_thread_only_channel": "the channel takes only replies in threads",
    "storage_limit_reached": "the workspace has no room for more files",
    "team_access_not_granted": "the app has not been added to that workspace",
}
_RATE_LIMITED = {"ratelimited", "rate_limited"}
_MESSAGE_GONE = {"message_not_found", "cant_update_message", "edit_window_closed", "is_inactive"}
ADD_SCOPES = "Add what is missing under OAuth & Permissions at api.slack.com/apps, then reinstall the app."
_BOT_TOKEN_ADVICE = "Set botToken to the Bot User OAuth Token (xoxb-…) under OAuth & Permissions at api.slack.com/apps."


@dataclass(eq=False)
class Failure(Exception):
    """A failed call. `code` is Slack's error name or a network error's, and `needed` names missing scopes."""

    code: str
    transient: bool = False
    may_have_arrived: bool = False
    after: float | None = None
    needed: str = ""

    def __str__(self) -> str:
        detail = self.needed or _REASONS.get(self.code)
        return f"{self.code}: {detail}" if detail else self.code

    @property
    def needs_owner(self) -> bool:
        return self.code in BAD_TOKEN or (self.code == "missing_scope" and self.needed not in OPTIONAL_SCOPES)

    def as_channel_down(self) -> ChannelDown:
        if self.code == "missing_scope":
            return ChannelDown(f"The Slack app lacks these scopes: {self.needed}. {ADD_SCOPES}", needs_owner=True)
        if self.code in BAD_TOKEN:
            return ChannelDown(f"Slack refused the bot token ({self}). {_BOT_TOKEN_ADVICE}", needs_owner=True)
        return ChannelDown(f"Slack is not available ({self}).", after=self.after)

    def as_send_failure(self) -> SendFailed:
        if self.needs_owner:
            return TryAgain(str(self.as_channel_down()))
        if self.transient:
            return TryAgain(
                f"Slack is not available ({self})", after=self.after, may_have_arrived=self.may_have_arrived
            )
        return (MessageGone if self.code in _MESSAGE_GONE else Refused)(f"Slack refused it ({self})")


def _failure(response: object) -> Failure:
    if not isinstance(response, AsyncSlackResponse):
        return Failure("an unreadable answer", transient=True, may_have_arrived=True)
    body = response.data if isinstance(response.data, dict) else {}
    code = body.get("error")
    header = response.headers.get("Retry-After", "")
    after = float(header) if header.isdecimal() else None
    if response.status_code == 429 or code in _RATE_LIMITED:
        return Failure("ratelimited", transient=True, after=30 if after is None else max(after, 1))
    if not code or code in _SERVER_FAULTS or response.status_code >= 500:
        return Failure(code or f"HTTP {response.status_code}", transient=True, may_have_arrived=True, after=after)
    return Failure(code, transient=code in _NOT_NOW, needed=body.get("needed", ""))


async def _answer(request: Awaitable[AsyncSlackResponse]) -> AsyncSlackResponse:
    try:
        return await request
    except SlackApiError as error:
        raise _failure(error.response) from None
    # ValueError: a token that cannot go in a header, or an answer that is not JSON.
    except (aiohttp.ClientError, OSError, SlackClientError, ValueError) as error:
        never_sent = isinstance(error, aiohttp.ClientConnectorError)
        raise Failure(type(error).__name__, transient=True, may_have_arrived=not never_sent) from None


async def pages(call: Call, method: str, field: str, **arguments: Any) -> AsyncIterator[list[Json]]:
    cursor = None
    while True:
        page = await call(method, limit=PAGE, cursor=cursor, **arguments)
        yield page[field]
        if not (cursor := page.get("response_metadata", {}).get("next_cursor")):
            return


@dataclass(frozen=True)
class Identity:
    """The bot's own user id, bot id and workspace."""

    user: str
    bot: str
    team: str
    org_wide: bool = False
    """The app is installed for a whole Enterprise organisation, and `team` is the organisation."""
    organisation: str | None = None

    def wrote(self, message: Json) -> bool:
        return message.get("user") == self.user or message.get("bot_id") == self.bot


class Api:
    def __init__(self, name: str, bot_token: str, api_url: str | None, proxy: str | None = None) -> None:
        self.name, self.proxy = name, proxy
        # The SDK's own retry can post twice.
        self.client = AsyncWebClient(
            bot_token, base_url=api_url or AsyncWebClient.BASE_URL, retry_handlers=[], logger=SDK_LOG
        )
        self.client.proxy = None  # Our session chooses the proxy, in place of the SDK's reading of the environment.
        self.on_bad_token: Callable[[ChannelDown], None] | None = None
        self._identity: Identity | None = None
        self._paused_until: dict[str, float] = {}
        self.lacking: set[str] = set()
        """The optional scopes that are known to be missing."""

    async def call(self, method: str, **arguments: Any) -> Json:
        """Call the SDK's method of this name, with `seconds` as its time limit if given. Raises only `Failure`."""
        try:
            response = await self._request(method, **arguments)
        except Failure as failure:
            if failure.needed in OPTIONAL_SCOPES:
                self._warn_once(failure.needed)
            # The token's type was right at sign-in, so that error is about this method alone.
            if failure.code in BAD_TOKEN - {"not_allowed_token_type"} and self.on_bad_token:
                self.on_bad_token(failure.as_channel_down())
            raise
        assert isinstance(response.data, dict)
        return response.data

    def pause_left(self, method: str) -> float:
        """The seconds for which Slack still asks that the method not be called."""
        return max(self._paused_until.get(method, 0) - time.monotonic(), 0)

    async def _request(self, method: str, *, seconds: int | None = None, **arguments: Any) -> AsyncSlackResponse:
        """Make one call. `Retry-After` holds for a method in the whole workspace, so until then none is made."""
        if left := self.pause_left(method):
            raise Failure("ratelimited", transient=True, after=left)
        client = copy(self.client)
        timeout = aiohttp.ClientTimeout(total=seconds or client.timeout)
        try:
            async with http.session(self.proxy, timeout=timeout) as client.session:
                return await _answer(getattr(client, method)(**arguments))
        except Failure as failure:
            if failure.after and method != "chat_postMessage":  # which is limited by chat
                self._paused_until[method] = time.monotonic() + failure.after
            raise

    async def identity(self) -> Identity:
        return self._identity or await self.sign_in()

    async def sign_in(self) -> Identity:
        """Check the bot token and its scopes."""
        response = await self._request("auth_test")
        if not response.get("bot_id"):
            raise Failure("not_allowed_token_type")
        if (header := response.headers.get("X-OAuth-Scopes")) is not None:
            granted = {scope.strip() for scope in header.split(",")}
            if missing := [scope for scope in REQUIRED_SCOPES if scope not in granted]:
                raise Failure("missing_scope", needed=", ".join(missing))
            for scope in sorted(OPTIONAL_SCOPES.keys() - granted):
                self._warn_once(scope)
        team, org_wide = response.get("team_id") or response["enterprise_id"], response.get("is_enterprise_install")
        organisation = response.get("enterprise_id") or (team if org_wide else None)
        self._identity = Identity(response["user_id"], response["bot_id"], team, bool(org_wide), organisation)
        return self._identity

    async def socket_url(self, app_token: str) -> str:
        try:
            return str((await self._request("apps_connections_open", app_token=app_token.strip()))["url"])
        except Failure as failure:
            if failure.transient:
                raise
            raise ChannelDown(
                f"Slack refused the app token ({failure}). Turn on Socket Mode, and set appToken to an app-level "
                "token (xapp-…) with the scope connections:write, from Basic Information at api.slack.com/apps.",
                needs_owner=True,
            ) from None

    def _warn_once(self, scope: str) -> None:
        if scope not in self.lacking:
            self.lacking.add(scope)
            log.warning("%s: without the scope %s, %s. %s", self.name, scope, OPTIONAL_SCOPES[scope], ADD_SCOPES)
