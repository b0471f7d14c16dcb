"""Reads the messages that were missed, with retries and within Slack's rate limits."""

import asyncio
import logging
import time
from collections import defaultdict, deque
from decimal import Decimal
from typing import Any

from channels.slack.api import Api, Failure, Json, pages

log = logging.getLogger(__name__)

# Of Slack's 50 a minute for each method. The rest is left for live messages and for checking on sends.
BACKGROUND_READS_A_MINUTE = 35
_GONE = {"channel_not_found", "not_in_channel", "thread_not_found", "is_archived", "access_denied"}


class History:
    """Reads chats and threads. One instance serves all of a channel's connections, as they share rate limits."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._paused_until: defaultdict[str, float] = defaultdict(float)
        self._slots: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=BACKGROUND_READS_A_MINUTE))

    async def wait_for_background_slot(self, method: str) -> None:
        slots = self._slots[method]
        while True:
            free_at = slots[0] + 60 if len(slots) == slots.maxlen else 0
            if (wait := max(free_at, self._paused_until[method]) - time.monotonic()) <= 0:
                return slots.append(time.monotonic())
            await asyncio.sleep(wait)

    async def chats(self) -> list[str]:
        types = "public_channel,private_channel,mpim,im"
        listing = pages(self._call, "users_conversations", "channels", types=types, exclude_archived=True)
        return [chat["id"] async for page in listing for chat in page]

    async def top_level(self, chat: str, floor: Decimal, bot_user: str) -> tuple[list[Json], Decimal]:
        """The chat's top-level messages newer than `floor`, and the floor, raised to when the bot joined.

        The last page's older messages are included, because they show which threads have new replies.
        """
        messages: list[Json] = []
        async for page in pages(self._call, "conversations_history", "messages", channel=chat):
            messages += page
            for message in page:
                if message.get("subtype") in ("channel_join", "group_join") and message.get("user") == bot_user:
                    floor = max(floor, Decimal(message["ts"]))
            if page and Decimal(page[-1]["ts"]) <= floor:
                break
        return messages, floor

    async def replies(self, chat: str, thread: str, floor: Decimal) -> list[Json]:
        listing = pages(self._call, "conversations_replies", "messages", channel=chat, ts=thread, oldest=str(floor))
        return [message async for page in listing for message in page if message["ts"] != thread]

    async def _call(self, method: str, **arguments: Any) -> Json:
        pause = 0.5
        while True:
            if (wait := self._paused_until[method] - time.monotonic()) > 0:
                await asyncio.sleep(wait)
                continue
            try:
                return await self._api.call(method, **arguments)
            except Failure as failure:
                if failure.needs_owner:
                    raise
                if failure.code in _GONE:
                    return {"messages": [], "channels": []}
                if failure.after is not None:
                    self._paused_until[method] = time.monotonic() + max(failure.after, 1)
                    continue
                log.warning("%s: %s failed (%s); catching up goes on in %g s", self._api.name, method, failure, pause)
            await asyncio.sleep(pause)
            pause = min(pause * 2, 300)
