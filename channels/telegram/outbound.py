"""Sending and editing one Telegram message, each in the best form that Telegram takes."""

import io
import re
import zlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from typing import Any

from telegram import (
    Bot,
    InlineKeyboardButton,
    InlineKeyboardMarkup,
    InputFile,
    LinkPreviewOptions,
    MessageEntity,
    ReplyParameters,
)
from telegram.constants import FileSizeLimit
from telegram.error import BadRequest

from channels.telegram.api import UnknownMethod
from channels.telegram.threads import POST
from channels.types import DIRECT_TOPIC, REPEAT_MARK, File, Outgoing, Part

Call = Callable[..., Awaitable[Any]]

# Telegram fetches a link to preview it, which would let a prompt injection send data anywhere.
_NO_PREVIEW = LinkPreviewOptions(is_disabled=True)
_REPLY_REFUSED = re.compile(r"message to be replied|replied message|reply_(to|message)", re.IGNORECASE)
_WHATEVER_THE_FORM = re.compile(r"not found|not modified|topic_(closed|deleted)", re.IGNORECASE)
_UPLOAD_SECONDS = 120
_SLOWEST_BYTES_A_SECOND = 100_000


async def send(bot: Bot, message: Outgoing, lacking: set[str]) -> str:
    """Send a message and return its id. `lacking` has the methods that the server does not know."""
    mark = REPEAT_MARK if message.unsure_since else ""
    if message.file:
        forms = list(_file_forms(bot, message.file, mark))
    else:
        forms = _text_forms(partial(_send_text, bot), message.part, mark)
        if message.part and message.part.native and not message.preview and "sendRichMessage" not in lacking:
            forms.insert(0, partial(_send_rich, bot, message.part.native["blocks"], mark))
    fields = {
        "chat_id": message.address.chat,
        "reply_markup": _keyboard(message),
        "disable_notification": message.preview or None,
        **_topic(message.address.thread),
    }
    *replies, last = _replies(message)
    for reply in replies:
        try:
            return _id_of(await _first_taken(forms, **fields, reply_parameters=reply))
        except BadRequest as error:
            if not _REPLY_REFUSED.search(error.message):
                raise
    return _id_of(await _first_taken(forms, **fields, reply_parameters=last))


async def draft(bot: Bot, message: Outgoing) -> str:
    """Show or change a draft, which only private chats have, and return its id."""
    number = zlib.crc32(message.key.encode()) // 2 or 1
    forms = _text_forms(bot.send_message_draft, message.part)
    await _first_taken(forms, chat_id=message.address.chat, draft_id=number, **_topic(message.address.thread))
    return f"draft-{number}"


async def edit(bot: Bot, message_id: str, message: Outgoing) -> None:
    forms = _text_forms(partial(bot.edit_message_text, link_preview_options=_NO_PREVIEW), message.part)
    try:
        await _first_taken(
            forms, chat_id=message.address.chat, message_id=int(message_id), reply_markup=_keyboard(message)
        )
    except BadRequest as error:
        if "message is not modified" not in error.message.lower():
            raise


async def _first_taken(forms: Sequence[Call], **fields: Any) -> Any:
    """Try each form in turn. Telegram has many wordings for a form that it won't take, so most refusals count."""
    for form in forms[:-1]:
        try:
            return await form(**fields)
        except UnknownMethod:
            continue
        except BadRequest as error:
            if _WHATEVER_THE_FORM.search(error.message):
                raise
    return await forms[-1](**fields)


def _text_forms(call: Call, part: Part | None, mark: str = "") -> list[Call]:
    if part is None:
        raise BadRequest("The message has no text")
    entities = [
        MessageEntity(entity.type, entity.offset, entity.length, url=entity.url, language=entity.language)
        for entity in part.entities
    ]
    formatted = partial(call, text=mark + part.text, entities=MessageEntity.shift_entities(mark, entities))
    return [formatted, partial(call, text=mark + part.plain)] if entities or part.plain != part.text else [formatted]


async def _send_text(bot: Bot, entities: Sequence[MessageEntity] | None = None, **fields: Any) -> Any:
    # `send_message` would spend longer on making objects of the answer than the request takes.
    return await bot._post("sendMessage", {**fields, "entities": entities, "link_preview_options": _NO_PREVIEW})


async def _send_rich(bot: Bot, blocks: Sequence[Any], mark: str, **fields: Any) -> Any:
    marks = [{"type": "paragraph", "text": mark.strip()}] if mark else []
    return await bot.do_api_request("sendRichMessage", {**fields, "rich_message": {"blocks": [*marks, *blocks]}})


def _file_forms(bot: Bot, file: File, mark: str) -> Iterator[Call]:
    async def upload(call: Call, field: str, **fields: Any) -> Any:
        # From a stream, the time limit is for each piece, so a slow upload goes on for as long as it moves.
        content = InputFile(io.BytesIO(file.content), file.name, read_file_handle=False)
        seconds = _UPLOAD_SECONDS + len(file.content) / _SLOWEST_BYTES_A_SECOND
        fields |= {field: content, "caption": mark.strip() or None}
        return await call(**fields, write_timeout=_UPLOAD_SECONDS, read_timeout=seconds)

    # As a photo, a GIF would stand still.
    if file.kind == "photo" and file.media_type != "image/gif" and len(file.content) <= FileSizeLimit.PHOTOSIZE_UPLOAD:
        yield partial(upload, bot.send_photo, "photo")
    elif file.kind == "voice":
        yield partial(upload, bot.send_voice, "voice")
    elif file.media_type in ("audio/mpeg", "audio/mp4"):
        yield partial(upload, bot.send_audio, "audio")
    yield partial(upload, bot.send_document, "document")


def _replies(message: Outgoing) -> Iterator[ReplyParameters | None]:
    """What to reply to, best first. Only a reply shows under a post, so there the post stands in for the question."""
    thread = message.address.thread or ""
    post = thread.removeprefix(POST) if thread.startswith(POST) else None
    if message.reply_to:
        yield ReplyParameters(int(message.reply_to), allow_sending_without_reply=not post)
    yield ReplyParameters(int(post), allow_sending_without_reply=True) if post else None


def _topic(thread: str | None) -> dict[str, int]:
    if not thread or thread.startswith(POST):
        return {}
    if thread.startswith(DIRECT_TOPIC):
        return {"direct_messages_topic_id": int(thread.removeprefix(DIRECT_TOPIC))}
    return {"message_thread_id": int(thread)}


def _id_of(sent: Any) -> str:
    return str(sent["message_id"])


def _keyboard(message: Outgoing) -> InlineKeyboardMarkup | None:
    buttons = [InlineKeyboardButton(button.label, callback_data=button.command) for button in message.buttons]
    return InlineKeyboardMarkup([buttons[at : at + 3] for at in range(0, len(buttons), 3)]) if buttons else None
