"""Fetching a file that somebody shared."""

from channels.download import FileHosts, file_id_of
from channels.errors import Refused
from channels.slack.api import Api
from channels.types import Attachment

_DOMAINS = ("slack.com", "slack-gov.com")


async def download(api: Api, attachment: Attachment, limit: int) -> bytes:
    # Asked for by id: in a channel shared with another organisation, the event holds no address.
    file = (await api.call("files_info", file=file_id_of(attachment, limit)))["file"]
    url = file.get("url_private_download") or file.get("url_private")
    if file.get("is_external") or not url:
        raise Refused("it is not kept on Slack's own servers")
    token = {"Authorization": f"Bearer {api.client.token}"}
    hosts = FileHosts("Slack", api.client.base_url, _DOMAINS, token, use_proxy=bool(api.client.proxy))
    fetched = await hosts.fetch(url, limit)
    if fetched.media_type == "text/html" and len(fetched.content) != file.get("size"):
        raise Refused("Slack gave its sign-in page instead, so check that the app has the scope files:read")
    return fetched.content
