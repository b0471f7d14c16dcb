"""Sending and editing one Telegram message."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from telegram import Bot, InlineKeyboardButton, InlineKeyboardMarkup, LinkPreviewOptions, MessageEntity
from telegram.error import BadRequest

from channels.types import DIRECT_TOPIC, REPEAT_MARK, Outgoing, Part

Result = TypeVar("Result")

# Telegram fetches a link to preview it, which would let a prompt injection send data anywhere.
_NO_PREVIEW = LinkPreviewOptions(is_disabled=True)
_UPLOAD_SECONDS = 120


async def send(bot: Bot, message: Outgoing) -> str:
    address = message.address
    topic = _topic(address.thread)
    mark = REPEAT_MARK if message.unsure_since else ""
    if message.file:
        sent = await bot.send_document(
            address.chat,
            message.file.content,
            filename=message.file.name,
            caption=mark.strip() or None,
            **topic,
            reply_markup=_keyboard(message),
            read_timeout=_UPLOAD_SECONDS,
            write_timeout=_UPLOAD_SECONDS,
        )
    else:
        post = partial(
            bot.send_message,
            address.chat,
            **topic,
            reply_markup=_keyboard(message),
            link_preview_options=_NO_PREVIEW,
        )
        sent = await _formatted_or_plain(post, message.part, mark)
    return str(sent.message_id)


def _topic(thread: str | None) -> dict[str, Any]:
    if thread and thread.startswith(DIRECT_TOPIC):
        return {"direct_messages_topic_id": int(thread.removeprefix(DIRECT_TOPIC))}
    return {"message_thread_id": int(thread) if thread else None}


async def edit(bot: Bot, message_id: str, message: Outgoing) -> None:
    change = partial(
        bot.edit_message_text,
        chat_id=message.address.chat,
        message_id=int(message_id),
        reply_markup=_keyboard(message),
        link_preview_options=_NO_PREVIEW,
    )
    try:
        await _formatted_or_plain(change, message.part, "")
    except BadRequest as error:
        if not _unchanged(error):
            raise


async def _formatted_or_plain(call: Callable[..., Awaitable[Result]], part: Part | None, mark: str) -> Result:
    if part is None:
        raise BadRequest("The message has no text")
    entities = [
        MessageEntity(entity.type, entity.offset, entity.length, url=entity.url, language=entity.language)
        for entity in part.entities
    ]
    try:
        return await call(text=mark + part.text, entities=MessageEntity.shift_entities(mark, entities))
    except BadRequest as error:
        # Telegram has many wordings for bad formatting, so any other refusal is retried once as plain text.
        if _unchanged(error) or (not entities and part.plain == part.text):
            raise
    return await call(text=mark + part.plain)


def _unchanged(error: BadRequest) -> bool:
    return "message is not modified" in error.message.lower()


def _keyboard(message: Outgoing) -> InlineKeyboardMarkup | None:
    buttons = [InlineKeyboardButton(button.label, callback_data=button.command) for button in message.buttons]
    return InlineKeyboardMarkup([buttons[at : at + 3] for at in range(0, len(buttons), 3)]) if buttons else None
