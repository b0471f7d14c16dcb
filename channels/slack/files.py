"""Describes and fetches the files that people share."""

import asyncio
import re

from channels.charsets import decode
from channels.download import FileHosts, file_id_of
from channels.errors import Refused
from channels.slack.api import Api, Json
from channels.slack.documents import markdown_of
from channels.types import Attachment, kind_of

_DOMAINS = ("slack.com", "slack-gov.com")
_SIGN_IN = re.compile(rb"(?i)sign in to|<title>[^<]*sign in")


def attachment_of(file: Json, sender: str | None) -> Attachment:
    name, media_type = file.get("name") or file.get("title") or "file", file.get("mimetype")
    if file.get("is_external"):
        address = file.get("external_url") or file.get("url_private")
        return Attachment(name, "other", text=f"A file that is kept outside Slack, and was not fetched: {address}")
    # A clip is recorded speech, and even a voice clip can be in a video container.
    is_clip = file.get("subtype") in ("slack_audio", "slack_video")
    return Attachment(
        (file.get("title") or name) if _is_document(file) else name,
        "audio" if is_clip else kind_of(media_type),
        media_type=media_type or None,
        size=file.get("size"),
        seconds=file["duration_ms"] / 1000 if file.get("duration_ms") else None,
        file_id=file.get("id"),
        text=_caption(file),
        # Anybody can post another person's clip again.
        is_voice_note=file.get("subtype") == "slack_audio" and file.get("user", sender) == sender,
    )


def _caption(file: Json) -> str:
    """What Slack shows of a file besides its content: an e-mail's sender, or a clip's transcript if it is whole."""
    transcript = (file.get("transcription") or {}).get("preview") or {}
    senders = ", ".join(each.get("original") or each.get("address", "") for each in file.get("from") or ())
    if senders:
        return f"An e-mail from {senders}: {file.get('subject', '')}"
    return "" if transcript.get("has_more") else str(transcript.get("content", ""))


def _is_document(file: Json) -> bool:
    """Whether it is a canvas or an e-mail, which Slack gives out as HTML."""
    return file.get("mimetype") == "application/vnd.slack-docs" or file.get("filetype") in ("quip", "canvas", "email")


async def download(api: Api, attachment: Attachment, limit: int) -> bytes:
    # Asked for by id: in a channel shared with another organisation, the event holds no address.
    file = (await api.call("files_info", file=file_id_of(attachment, limit)))["file"]
    if file.get("mode") == "hidden_by_limit":
        raise Refused("the workspace's plan hides it")
    url = file.get("list_csv_download_url") or file.get("url_private_download") or file.get("url_private")
    if file.get("is_external") or not url:
        raise Refused("it is not kept on Slack's own servers")
    token = {"Authorization": f"Bearer {api.client.token}"}
    hosts = FileHosts("Slack", api.client.base_url, _DOMAINS, token, api.proxy)
    fetched = await hosts.fetch(url, limit)
    if fetched.media_type != "text/html":
        return fetched.content
    if _is_sign_in_page(file, fetched.content):
        raise Refused("Slack gave its sign-in page instead, so check that the app has the scope files:read")
    if _is_document(file):
        return (await asyncio.to_thread(markdown_of, decode(fetched.content, "utf-8"))).encode()
    return fetched.content


def _is_sign_in_page(file: Json, html: bytes) -> bool:
    """Whether this is the page that Slack sends, with 200, for a refused download. A document's words tell."""
    if _is_document(file):
        return file.get("filetype") != "email" and b"quip-canvas-content" not in html and bool(_SIGN_IN.search(html))
    return len(html) != file.get("size")
