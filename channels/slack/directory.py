"""Looks up people, chats and files for incoming messages, without holding a message up for long."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable

from channels.slack.api import Api, Failure, Json

MAX_ENTRIES = 2000
KEEP_SECONDS = 3600
LOOKUP_SECONDS = 1.5
MAX_LOOKUPS = 40
FILE_ATTEMPTS = 3


def name_of(profile: Json) -> str | None:
    return profile.get("profile", {}).get("display_name") or profile.get("real_name") or profile.get("name")


class Directory:
    """A cache of people, chats and threads' roots. A slow or failed look-up gives what was last known, or `{}`."""

    def __init__(self, api: Api, *, group_dms: bool = True) -> None:
        self._api, self._hears_group_dms = api, group_dms
        self._is_group_dm: dict[str, bool] = {}
        self._cache: dict[str, tuple[float, Json]] = {}
        self._slow_until: dict[str, float] = {}
        self.workspaces: dict[str, str] = {}
        """The workspace in which each chat was first seen. Kept only for an organisation-wide install."""

    async def profile(self, user: str) -> Json:
        return await self._look_up("users_info", "user", user)

    async def chat(self, id: str) -> Json:
        return await self._look_up("conversations_info", "channel", id)

    async def is_ignored(self, chat: str) -> bool:
        """Whether `groupDms` shuts a chat out. A guess could let one in, so a failure that may pass is raised."""
        if self._hears_group_dms or chat.startswith("D"):
            return False
        if chat not in self._is_group_dm:
            try:
                info = await self.chat(chat) or (await self._api.call("conversations_info", channel=chat))["channel"]
            except Failure as failure:
                if failure.transient:
                    raise
                return True
            self._is_group_dm[chat] = bool(info.get("is_mpim"))
        return self._is_group_dm[chat]

    async def root(self, chat: str, thread: str) -> Json:
        """The `subtype` of a thread's first message."""

        async def fetch() -> Json:
            found = await self._api.call("conversations_replies", channel=chat, ts=thread, limit=1)
            return {"subtype": (found["messages"] or [{}])[0].get("subtype")}

        return await self._cached("conversations_replies", f"{chat}:{thread}", fetch)

    def forget(self, id: str) -> None:
        self._cache.pop(id, None)

    async def names(self, users: Iterable[str], channels: Iterable[str] = ()) -> dict[str, str]:
        """The names of people and of public channels, by id."""
        users, channels = (list(dict.fromkeys(ids))[:MAX_LOOKUPS] for ids in (users, channels))
        found = await asyncio.gather(*map(self.profile, users), *map(self.chat, channels))
        named = zip([*users, *channels], found, strict=True)
        return {id: name for id, entry in named if not entry.get("is_private") and (name := name_of(entry))}

    async def file(self, file: Json) -> Json:
        """A file's description. In a channel shared with another organisation, the message has only its id."""
        if file.get("file_access") != "check_file_info":
            return file
        for attempt in range(FILE_ATTEMPTS):
            await asyncio.sleep(attempt / 2)
            try:
                async with asyncio.timeout(LOOKUP_SECONDS):
                    return dict((await self._api.call("files_info", file=file["id"]))["file"])
            except (Failure, TimeoutError) as error:
                if isinstance(error, Failure) and not error.transient:
                    break
        return file

    async def _look_up(self, method: str, field: str, id: str) -> Json:
        async def fetch() -> Json:
            return dict((await self._api.call(method, **{field: id}))[field])

        return await self._cached(method, id, fetch)

    async def _cached(self, method: str, id: str, fetch: Callable[[], Awaitable[Json]]) -> Json:
        expires, entry = self._cache.get(id, (0.0, {}))
        if time.monotonic() < max(expires, self._slow_until.get(method, 0)):
            return entry
        try:
            async with asyncio.timeout(LOOKUP_SECONDS):
                entry = await fetch()
        except TimeoutError:
            self._slow_until[method] = time.monotonic() + 5
            return entry
        except Failure as failure:
            if failure.transient:
                return entry
        self.forget(id)
        self._cache[id] = (time.monotonic() + KEEP_SECONDS, entry)
        if len(self._cache) > MAX_ENTRIES:
            del self._cache[next(iter(self._cache))]
        return entry
