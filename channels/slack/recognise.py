"""Telling whether earlier chats and messages are a bot's own."""

from collections.abc import Sequence

from channels.errors import TryAgain
from channels.slack.api import Api, Failure, Json
from channels.types import Address


async def is_ours(
    token: str, api_url: str | None, direct_chats: Sequence[str], sent: Sequence[tuple[Address, str]]
) -> bool:
    """Only the bot that is in a direct chat can read it. Raises `TryAgain` if Slack does not say."""
    api = Api("slack", token, api_url)
    try:
        me = await api.identity()
        for chat in direct_chats:
            if await _read(api, Address("", chat), limit=1) is not None:
                return True
        for address, ts in sent:
            found = await _read(api, address, oldest=ts, latest=ts, inclusive=True)
            if any(message["ts"] == ts and me.wrote(message) for message in found or ()):
                return True
    except Failure as failure:
        raise TryAgain(str(failure.as_channel_down())) from None
    return False


async def _read(api: Api, address: Address, **query: object) -> list[Json] | None:
    """None where the bot may not."""
    method, thread = (
        ("conversations_replies", {"ts": address.thread}) if address.thread else ("conversations_history", {})
    )
    try:
        return list((await api.call(method, channel=address.chat, **thread, **query))["messages"])
    except Failure as failure:
        if failure.transient or failure.needs_owner:
            raise
        return None
