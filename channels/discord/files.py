"""Downloads an attachment. Its link is signed, needs no token, and expires."""

from contextlib import suppress

from channels.discord.contents import attachments_of, snapshots_of
from channels.discord.rest import Rest
from channels.download import FileHosts, file_id_of
from channels.errors import MessageGone, NotServed, Refused
from channels.types import Attachment

_DOMAINS = ("cdn.discordapp.com", "media.discordapp.net")


async def download(rest: Rest, attachment: Attachment, limit: int) -> bytes:
    file_id, hosts = file_id_of(attachment, limit), FileHosts("Discord", rest.base, _DOMAINS, proxy=rest.proxy)
    try:
        return (await hosts.fetch(attachment.url or "", limit)).content
    except NotServed:
        if attachment.message is None:
            raise Refused("its link has expired, so send it again") from None
    return (await hosts.fetch(await _fresh_url(rest, *attachment.message, file_id), limit)).content


async def _fresh_url(rest: Rest, room: str, message_id: str, file_id: str) -> str:
    with suppress(MessageGone):
        async with rest.sending() as api:
            message = dict(await api.get_message(room, message_id))
        for holder in (message, *snapshots_of(message)):
            if url := next((file.url for file in attachments_of(holder) if file.file_id == file_id), None):
                return url
    raise Refused("it was deleted")
