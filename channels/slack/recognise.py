"""Recognises a bot by its earlier chats and messages, to follow a channel that was renamed."""

from collections.abc import Sequence

from channels.errors import TryAgain
from channels.slack import SlackSettings
from channels.slack.api import Api, Failure, Json
from channels.types import Address


async def is_ours(settings: SlackSettings, direct_chats: Sequence[str], sent: Sequence[tuple[Address, str]]) -> bool:
    """Whether the bot can read one of the direct chats, or wrote one of the messages. May raise `TryAgain`."""
    api = Api("slack", settings.bot_token, settings.api_url, settings.proxy)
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
    """A page of messages, or None if the bot may not read there."""
    method, thread = (
        ("conversations_replies", {"ts": address.thread}) if address.thread else ("conversations_history", {})
    )
    try:
        return list((await api.call(method, channel=address.chat, **thread, **query))["messages"])
    except Failure as failure:
        if failure.transient or failure.needs_owner:
            raise
        return None
