"""Reads the messages that were missed, with retries and within Slack's rate limits."""

import asyncio
import logging
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from decimal import Decimal
from typing import Any

from channels.slack.api import Api, Failure, Json, pages
from channels.slack.directory import Directory

log = logging.getLogger(__name__)

# Of Slack's 50 a minute for each method. The rest is left for live messages and for checking on sends.
BACKGROUND_READS_A_MINUTE = 35
_GONE = {
    *("access_denied", "channel_is_limited_access", "channel_not_found", "is_archived", "not_in_channel"),
    *("method_not_supported_for_channel_type", "thread_not_found"),
}


class History:
    """Reads chats and threads. One instance serves all of a channel's connections, as they share rate limits."""

    def __init__(self, api: Api, directory: Directory) -> None:
        self._api = api
        self._directory = directory
        self._slots: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=BACKGROUND_READS_A_MINUTE))

    async def wait_for_background_slot(self, method: str) -> None:
        slots = self._slots[method]
        while True:
            free_at = slots[0] + 60 if len(slots) == slots.maxlen else 0
            if (wait := max(free_at - time.monotonic(), self._api.pause_left(method))) <= 0:
                return slots.append(time.monotonic())
            await asyncio.sleep(wait)

    async def chats(self) -> list[str]:
        """The chats that the bot is in. An organisation-wide token has to ask each workspace."""
        if not (await self._api.identity()).org_wide:
            return await self._chats_in(None)
        chats = []
        for team in [team["id"] async for page in self._pages("auth_teams_list", "teams") for team in page]:
            for chat in await self._chats_in(team):
                self._directory.workspaces.setdefault(chat, team)
                chats.append(chat)
        return list(dict.fromkeys(chats))

    async def _chats_in(self, team: str | None) -> list[str]:
        types = "public_channel,private_channel,mpim,im"
        listing = self._pages("users_conversations", "channels", types=types, exclude_archived=True, team_id=team)
        return [chat["id"] async for page in listing for chat in page]

    async def exists(self, chat: str) -> bool:
        """Whether there is still a chat that the bot can see under this id."""
        return bool((await self._call("conversations_info", channel=chat)).get("channel", {}).get("id") == chat)

    async def top_level(self, chat: str, floor: Decimal, bot_user: str) -> tuple[list[Json], Decimal]:
        """The chat's top-level messages newer than `floor`, and the floor, raised to when the bot joined.

        The last page's older messages are included, because they show which threads have new replies.
        """
        messages: list[Json] = []
        async for page in self._pages("conversations_history", "messages", channel=chat):
            messages += page
            for message in page:
                if message.get("subtype") in ("channel_join", "group_join") and message.get("user") == bot_user:
                    floor = max(floor, Decimal(message["ts"]))
            if page and Decimal(page[-1]["ts"]) <= floor:
                break
        return messages, floor

    async def replies(self, chat: str, thread: str, floor: Decimal) -> list[Json]:
        listing = self._pages("conversations_replies", "messages", channel=chat, ts=thread, oldest=str(floor))
        return [message async for page in listing for message in page if message["ts"] != thread]

    async def _pages(self, method: str, field: str, **arguments: Any) -> AsyncIterator[list[Json]]:
        """The pages of a listing. It starts over if its cursor expires during a pause, so an item can come twice."""
        while True:
            try:
                async for page in pages(self._call, method, field, **arguments):
                    yield page
                return
            except Failure as failure:
                if failure.code != "invalid_cursor":
                    raise
            await asyncio.sleep(1)

    async def _call(self, method: str, **arguments: Any) -> Json:
        started, warned = time.monotonic(), False
        while True:
            try:
                return await self._api.call(method, **arguments)
            except Failure as failure:
                if failure.needs_owner or failure.code == "invalid_cursor":
                    raise
                if failure.code == "team_access_not_granted" or ("channel" in arguments and failure.code in _GONE):
                    return {"messages": [], "channels": [], "teams": []}
                if failure.after is None and not warned:
                    log.warning("%s: %s failed (%s), and catching up keeps trying", self._api.name, method, failure)
                    warned = True
                pause = failure.after or min(max((time.monotonic() - started) / 2, 0.5), 300)
            await asyncio.sleep(pause)
