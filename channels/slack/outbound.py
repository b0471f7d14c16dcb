"""Posting, editing and uploading, each at most once."""

import hashlib
from dataclasses import replace
from xml.sax.saxutils import unescape

from channels.errors import Refused
from channels.slack.api import Api, Failure, Json, pages
from channels.types import REPEAT_MARK, Address, File, Outgoing, Part

# Allows for this machine's clock being ahead of Slack's.
CLOCK_SKEW_SECONDS = 300
MAX_EDIT_BYTES = 4000
# An upload gets this long, and a second more for each of these many bytes.
UPLOAD_SECONDS, SLOWEST_UPLOAD = 180, 20_000
_BAD_FORMATTING = {
    *("attachment_payload_limit_exceeded", "block_mismatch", "invalid_arguments", "invalid_attachments"),
    *("invalid_blocks", "invalid_blocks_format", "markdown_text_conflict", "msg_blocks_too_long"),
    *("msg_blocks_too_many", "msg_too_long", "no_text"),
}
_NO_THREAD = {
    *("cannot_reply_to_message", "invalid_thread_ts", "restricted_action_non_threadable_channel", "thread_not_found")
}
_ALREADY_GONE = {"message_not_found", "channel_not_found", "file_not_found", "file_deleted"}


async def send(api: Api, message: Outgoing) -> str:
    """Send a message, to its channel if its thread takes no replies. Both have the same readers."""
    try:
        return await _send_once(api, message)
    except Failure as failure:
        if failure.code not in _NO_THREAD or not message.address.thread:
            raise
    return await _send_once(api, replace(message, address=replace(message.address, thread=None)))


async def _send_once(api: Api, message: Outgoing) -> str:
    if not message.unsure_since:
        return await _post(api, message, repeat=False)
    try:
        earlier = await own_messages(api, message.address, message.unsure_since.timestamp())
    except Failure as failure:
        if failure.transient or failure.needs_owner:
            raise
        earlier = [{}]  # The bot may not read there, which tells as little as a message without a key.
    if found := next((item for item in earlier if key_of(item) == message.key), None):
        return await _bring_up_to_date(api, found, message)
    if message.preview:
        raise Refused("the preview was not found")
    # If Slack kept no key for one of our messages, that may be this one. A stream has none until it is finished.
    unknown = any(key_of(item) is None and "streaming_state" not in item for item in earlier)
    return await _post(api, message, repeat=unknown)


async def edit(api: Api, ts: str, message: Outgoing) -> None:
    await _write(api, "chat_update", message, ts=ts)


async def delete(api: Api, address: Address, message_id: str) -> None:
    try:
        if message_id.startswith("F"):
            await api.call("files_delete", file=message_id)
        else:
            await api.call("chat_delete", channel=address.chat, ts=message_id)
    except Failure as failure:
        if failure.code not in _ALREADY_GONE:
            raise


async def _post(api: Api, message: Outgoing, *, repeat: bool) -> str:
    if message.file:
        return await _upload(api, message, message.file, REPEAT_MARK if repeat else "")
    if repeat and message.part:
        # On a line of its own, so that a leading code fence, heading or table stays one.
        part = Part(f"{REPEAT_MARK}\n\n{message.part.text}", REPEAT_MARK + message.part.plain)
        message = replace(message, part=part)
    thread = message.address.thread
    # A link preview would make Slack fetch whatever address the model wrote.
    answer = await _write(api, "chat_postMessage", message, thread_ts=thread, unfurl_links=False, unfurl_media=False)
    return str(answer["ts"])


async def _write(api: Api, method: str, message: Outgoing, **arguments: object) -> Json:
    """Write the richest form of the message that Slack takes."""
    if message.part is None:
        raise Failure("no_text")
    arguments |= {"channel": message.address.chat, "metadata": metadata_of(message)}
    forms = _forms(message.part, buttons_of(message), is_edit=method == "chat_update")
    while True:
        try:
            return await api.call(method, **arguments, **forms[0])
        except Failure as failure:
            if "metadata" in failure.code and "metadata" in arguments:
                del arguments["metadata"]
            elif failure.code in _BAD_FORMATTING and len(forms) > 1:
                del forms[0]
            else:
                raise


def _forms(part: Part, buttons: list[Json], *, is_edit: bool) -> list[Json]:
    """A part as its own blocks if it has any, as Markdown, and as plain text."""
    # Beside blocks, `text` is only what a notification shows.
    notification = part.plain.encode()[:MAX_EDIT_BYTES].decode(errors="ignore")

    def with_blocks(*blocks: Json) -> Json:
        return {"text": notification, "parse": "none", "blocks": [*blocks, *buttons]}

    native = [with_blocks(*part.native["blocks"])] if part.native else []
    if not (buttons or is_edit):
        return [*native, {"markdown_text": part.text}, {"text": part.plain, "parse": "none", "mrkdwn": False}]
    # An edit always names its blocks: that is what removes old buttons, and it has no `mrkdwn` switch.
    literal = {"type": "rich_text_section", "elements": [{"type": "text", "text": unescape(part.plain)}]}
    markdown, plain = {"type": "markdown", "text": part.text}, {"type": "rich_text", "elements": [literal]}
    return [*native, with_blocks(markdown), with_blocks(plain)]


def metadata_of(message: Outgoing) -> Json:
    """The hidden key by which a message is found again."""
    return {"event_type": "baton_message", "event_payload": {"key": message.key, "digest": _digest(message)}}


async def _upload(api: Api, message: Outgoing, file: File, mark: str) -> str:
    """Upload a file and return its id. An upload takes no metadata, so the caption's block id holds the key."""
    caption = {"type": "context", "block_id": message.key, "elements": [_plain_text(mark + file.name)]}
    answer = await api.call(
        "files_upload_v2",
        seconds=UPLOAD_SECONDS + len(file.content) // SLOWEST_UPLOAD,
        channel=message.address.chat,
        thread_ts=message.address.thread,
        filename=file.name,
        file=file.content,
        blocks=[caption, *buttons_of(message)],
    )
    return str(answer["files"][0]["id"])


async def own_messages(api: Api, address: Address, since: float) -> list[Json]:
    """The bot's messages at the address, from shortly before a time."""
    me, oldest = await api.identity(), since - CLOCK_SKEW_SECONDS
    query: Json = {"channel": address.chat, "oldest": f"{oldest:.6f}", "include_all_metadata": True}
    if address.thread:
        listing = pages(api.call, "conversations_replies", "messages", ts=address.thread, **query)
    else:
        listing = pages(api.call, "conversations_history", "messages", **query)
    try:
        messages = [item async for page in listing for item in page]
    except Failure as failure:
        if failure.code == "thread_not_found":
            return []
        raise
    written = (None, "bot_message", "file_share")
    return [
        item for item in messages if me.wrote(item) and item.get("subtype") in written and item["ts"] != address.thread
    ]


async def _bring_up_to_date(api: Api, found: Json, message: Outgoing) -> str:
    if found.get("files"):
        return str(found["files"][0]["id"])
    if _payload(found).get("digest") != _digest(message) and not message.preview:
        await edit(api, found["ts"], message)
    return str(found["ts"])


def _payload(message: Json) -> Json:
    return message.get("metadata", {}).get("event_payload") or {}


def key_of(message: Json) -> str | None:
    if message.get("files") and message.get("blocks"):
        return str(message["blocks"][0].get("block_id"))
    return _payload(message).get("key")


def _digest(message: Outgoing) -> str:
    """A hash of the content. Slack returns Markdown in another form, so texts cannot be compared directly."""
    return hashlib.sha256(ascii((message.part and message.part.text, message.buttons)).encode()).hexdigest()[:16]


def _plain_text(text: str) -> Json:
    return {"type": "plain_text", "text": text, "emoji": False}


def buttons_of(message: Outgoing) -> list[Json]:
    buttons = [
        {"type": "button", "action_id": f"baton-{n}", "text": _plain_text(button.label[:75]), "value": button.command}
        for n, button in enumerate(message.buttons)
    ]
    return [{"type": "actions", "elements": buttons[start : start + 25]} for start in range(0, len(buttons), 25)]
