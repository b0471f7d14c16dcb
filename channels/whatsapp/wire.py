"""The five calls of the Agent Platform, version 1, and its errors. The facts come from other clients, not from Meta."""

import asyncio
from typing import Any
from urllib.parse import quote

import httpx

from channels.download import FileHosts
from channels.errors import NotServed, Refused, TooLarge, TryAgain
from channels.http import api_client
from channels.whatsapp import WhatsAppSettings

Json = dict[str, Any]

_API_URL = "https://api.whatsapp.com/agent/v1"
_PRODUCT = {"messaging_product": "whatsapp"}
_INVALID = 100  # A wrong key. Also a text that is too long, and a file that has expired.
_MALFORMED = 131009
_OVER_LIMIT = 130429
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)
_TURNED_AWAY = (502, 503)


class BadKey(TryAgain):
    def __init__(self, details: object) -> None:
        super().__init__("WhatsApp refuses the token. Copy the API key from the agent's Chat info again.")
        self.details = details


class Rejected(Refused):
    def __init__(self, code: object, details: object) -> None:
        super().__init__(f"WhatsApp refused it ({code}): {details}")
        self.code = code


class Replaced(TryAgain):
    def __init__(self) -> None:
        super().__init__("Another program is polling this WhatsApp agent. Stop it, or give each its own agent.")


class Throttled(TryAgain):
    """Over a limit for the last minute. WhatsApp does not say how long to wait."""


class Wire:
    def __init__(self, settings: WhatsAppSettings, minute: float = 60) -> None:
        """`minute` is the seconds over which WhatsApp counts requests."""
        self._minute = minute
        headers = {"Authorization": f"Bearer {settings.token}"}
        url = (settings.api_url or _API_URL).rstrip("/")
        self._hosts = FileHosts("WhatsApp", url, ("lookaside.fbsbx.com",), headers, settings.proxy)

    async def updates(self, offset: str | None, seconds: int) -> Json:
        """Wait for what follows `offset`, or this moment. The answer is empty if nothing came."""
        query = {"limit": 100, "timeout": seconds, **({"offset": offset} if offset else {})}
        return await self._call("GET", "updates", 15 + seconds, params=query)

    async def send(self, to: str, kind: str, content: Json, reply_to: str | None = None) -> str:
        context = {"context": {"message_id": reply_to}} if reply_to else {}
        answer = await self._post("messages", json={**_PRODUCT, "to": to, "type": kind, kind: content} | context)
        return str(answer["messages"][0]["id"])

    async def mark_read(self, message_id: str, *, typing: bool = False) -> None:
        """Show blue ticks. This takes the message out of `updates` for good."""
        indicator = {"typing_indicator": {"type": "text"}} if typing else {}
        await self._call("POST", "statuses", json={**_PRODUCT, "status": "read", "message_id": message_id} | indicator)

    async def try_key(self) -> None:
        """Raise `BadKey` if it is wrong. A poll would interrupt a listener, so this marks a message that none has."""
        try:
            await self.mark_read("wamid.none")
        except Rejected as refusal:
            if refusal.code != _MALFORMED:
                raise

    async def upload(self, name: str, content: bytes, media_type: str) -> str:
        form, files = {**_PRODUCT, "type": media_type}, {"file": (name, content, media_type)}
        try:
            return str((await self._post("media", data=form, files=files))["id"])
        except TryAgain as failure:
            failure.may_have_arrived = False  # Nobody sees an upload.
            raise

    async def download(self, media_id: str, limit: int) -> bytes:
        try:
            facts = await self._call("GET", f"media/{quote(media_id, safe='')}")
        except BadKey:
            await self.try_key()
            raise NotServed("WhatsApp no longer has it") from None
        if int(facts.get("file_size") or 0) > limit:
            raise TooLarge(limit)
        return (await self._hosts.fetch(facts["url"], limit)).content

    async def _post(self, path: str, **request: Any) -> Json:
        """Tell a bad request from a wrong key, which has the same code. Only the second is worth waiting for."""
        try:
            return await self._call("POST", path, **request)
        except BadKey as refusal:
            await self.try_key()
            raise Rejected(_INVALID, refusal.details) from None

    async def _call(self, method: str, path: str, seconds: float = 45, **request: Any) -> Json:
        # At one request in several seconds, a connection would seldom be used twice.
        client = await asyncio.to_thread(api_client, self._hosts.headers, self._hosts.proxy, timeout=seconds)
        try:
            async with client:
                response = await client.request(method, f"{self._hosts.api_url}/{path}", **request)
        except (httpx.HTTPError, OSError) as error:
            reason = f"WhatsApp could not be reached ({type(error).__name__})."
            raise TryAgain(reason, may_have_arrived=not isinstance(error, _NEVER_SENT)) from None
        status = response.status_code
        try:
            answer = dict(response.json())
        except (ValueError, TypeError):
            answer = {}
        if response.is_success and (answer or status == 204):
            return answer
        problem = answer["error"] if isinstance(answer.get("error"), dict) else {}
        code, why = problem.get("code"), (problem.get("error_data") or {}).get("details") or problem.get("message")
        if status == 401 or (status, code) == (400, _INVALID):
            raise BadKey(why)
        if status == 409:
            raise Replaced
        if status == 429 or code == _OVER_LIMIT:
            raise Throttled("WhatsApp's limit for a minute is used up.", after=self._minute / 6)
        if problem and response.is_client_error:
            raise Rejected(code, why)
        is_unknown = not response.is_client_error and status not in _TURNED_AWAY
        raise TryAgain(f"WhatsApp answered with HTTP {status}.", may_have_arrived=is_unknown)
