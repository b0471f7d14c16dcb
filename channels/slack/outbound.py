"""Posting, editing and uploading, each at most once."""

import hashlib
from dataclasses import replace
from xml.sax.saxutils import unescape

from channels.slack.api import Api, Failure, Json, pages
from channels.types import REPEAT_MARK, Address, File, Outgoing, Part

# Allows for this machine's clock being ahead of Slack's.
CLOCK_SKEW_SECONDS = 300
_BAD_FORMATTING = {
    "invalid_arguments",
    "invalid_blocks",
    "invalid_blocks_format",
    "markdown_text_conflict",
    "msg_blocks_too_long",
    "msg_too_long",
    "no_text",
}
_ALREADY_GONE = {"message_not_found", "channel_not_found", "file_not_found", "file_deleted"}


async def send(api: Api, message: Outgoing) -> str:
    if message.unsure_since:
        earlier = await _own_messages(api, message.address, message.unsure_since.timestamp() - CLOCK_SKEW_SECONDS)
        if found := next((item for item in earlier if _key_of(item) == message.key), None):
            return await _bring_up_to_date(api, found, message)
        if any(_key_of(item) is None for item in earlier):
            # Slack kept no key for one of our messages, which may be this one.
            return await _post(api, message, repeat=True)
    return await _post(api, message, repeat=False)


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
    if message.part is None:
        raise Failure("no_text")
    part, buttons = message.part, _buttons(message)
    metadata = {"event_type": "baton_message", "event_payload": {"key": message.key, "digest": _digest(message)}}
    arguments |= {"channel": message.address.chat, "metadata": metadata}
    formatted: Json = {"markdown_text": part.text}
    plain: Json = {"text": part.plain, "parse": "none", "mrkdwn": False}
    # An edit always names its blocks: that is what removes old buttons, and it has no `mrkdwn` switch.
    if buttons or method == "chat_update":
        literal = {"type": "rich_text_section", "elements": [{"type": "text", "text": unescape(part.plain)}]}
        fallback = {"text": part.plain, "parse": "none"}
        formatted = fallback | {"blocks": [{"type": "markdown", "text": part.text}, *buttons]}
        plain = fallback | {"blocks": [{"type": "rich_text", "elements": [literal]}, *buttons]}
    try:
        return await api.call(method, **arguments, **formatted)
    except Failure as failure:
        if failure.code not in _BAD_FORMATTING:
            raise
    return await api.call(method, **arguments, **plain)


async def _upload(api: Api, message: Outgoing, file: File, mark: str) -> str:
    """Upload a file and return its id. An upload takes no metadata, so the caption's block id holds the key."""
    caption = {"type": "context", "block_id": message.key, "elements": [_plain_text(mark + file.name)]}
    answer = await api.call(
        "files_upload_v2",
        channel=message.address.chat,
        thread_ts=message.address.thread,
        filename=file.name,
        file=file.content,
        blocks=[caption, *_buttons(message)],
    )
    return str(answer["files"][0]["id"])


async def _own_messages(api: Api, address: Address, since: float) -> list[Json]:
    me = await api.identity()
    query: Json = {"channel": address.chat, "oldest": f"{since:.6f}", "include_all_metadata": True}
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
    if _payload(found).get("digest") != _digest(message):
        await edit(api, found["ts"], message)
    return str(found["ts"])


def _payload(message: Json) -> Json:
    return message.get("metadata", {}).get("event_payload") or {}


def _key_of(message: Json) -> str | None:
    if message.get("files") and message.get("blocks"):
        return str(message["blocks"][0].get("block_id"))
    return _payload(message).get("key")


def _digest(message: Outgoing) -> str:
    """A hash of the content. Slack returns Markdown in another form, so texts cannot be compared directly."""
    return hashlib.sha256(ascii((message.part, message.buttons)).encode()).hexdigest()[:16]


def _plain_text(text: str) -> Json:
    return {"type": "plain_text", "text": text, "emoji": False}


def _buttons(message: Outgoing) -> list[Json]:
    buttons = [
        {"type": "button", "action_id": f"baton-{n}", "text": _plain_text(button.label[:75]), "value": button.command}
        for n, button in enumerate(message.buttons)
    ]
    return [{"type": "actions", "elements": buttons[start : start + 25]} for start in range(0, len(buttons), 25)]
