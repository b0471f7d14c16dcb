"""Telegram's updates as `Incoming` messages."""

import re
from datetime import UTC, datetime
from typing import Any

from telegram import (
    CallbackQuery,
    Chat,
    Message,
    MessageEntity,
    MessageOriginChannel,
    MessageOriginChat,
    MessageOriginHiddenUser,
    MessageOriginUser,
    Update,
    User,
)

from channels.commands import parse_command
from channels.types import DIRECT_TOPIC, Address, Attachment, AttachmentKind, Author, ChatKind, Incoming, Quote

# The first that a message has wins: an animation is also a document, and a venue is also a location.
_ATTACHMENTS: dict[str, AttachmentKind] = {
    "animation": "video",
    "photo": "image",
    "sticker": "image",
    "voice": "audio",
    "audio": "audio",
    "video": "video",
    "video_note": "video",
    "document": "file",
    "venue": "other",
    "location": "other",
    "contact": "other",
    "poll": "other",
    "dice": "other",
    "game": "other",
    "story": "other",
    "checklist": "other",
    "paid_media": "other",
    "rich_message": "other",
}
# For the kinds that come without a name or a type.
_FORMATS = {
    "photo": (".jpg", "image/jpeg"),
    "sticker": (".webp", "image/webp"),
    "voice": (".ogg", "audio/ogg"),
    "audio": (".mp3", "audio/mpeg"),
    **dict.fromkeys(("video", "video_note", "animation"), (".mp4", "video/mp4")),
}
_ESSENTIALS = {"message_id", "date", "chat", "from", "sender_chat", "is_automatic_forward", "forward_origin"}
_ESSENTIALS |= {"message_thread_id", "is_topic_message", "text", "entities", "caption", "caption_entities"}
_ESSENTIALS |= {"direct_messages_topic"}
_AIMED_COMMAND = re.compile(r"(/[\w-]+)@(\w+)")


def parse_update(raw: dict[str, Any]) -> Update:
    """Parse an update. If the SDK cannot read all of a message, keep its text and the kinds of its attachments."""
    try:
        return Update.de_json(raw)
    except (TypeError, KeyError, ValueError, AttributeError):
        message = {key: value for key, value in raw["message"].items() if key in _ESSENTIALS}
        message["unreadable"] = [key for key in _ATTACHMENTS if key in raw["message"]]
        return Update(raw["update_id"], message=Message.de_json(message))


def read_message(channel: str, me: User, message: Message) -> Incoming | None:
    """The message as an `Incoming`, or None for service events and the bot's own messages."""
    author, attachments = _author(message), _attachments(message)
    if author is None or author.id == str(me.id) or not (message.text or message.caption or attachments):
        return None
    text, mentions_bot, mentions_others = _words(message, me)
    if aimed := _AIMED_COMMAND.match(text):
        if aimed[2].lower() == (me.username or "").lower():
            text, mentions_bot = aimed[1] + text[aimed.end() :], True
        else:
            mentions_others = True
    if message.forward_origin:
        # Somebody else's words: neither a command nor a mention of the bot.
        text, mentions_bot = f"[Forwarded from {_origin_name(message.forward_origin)}] {text}".strip(), False
    replied = _replied_to(message)
    return Incoming(
        # A person's chat has the same id with every bot, and each bot numbers its messages from 1.
        id=f"{me.id}:{message.chat_id}:{message.message_id}",
        address=_address(channel, message.chat, message, author),
        kind=_kind(message.chat),
        author=author,
        text=text,
        sent_at=message.date,
        message_id=str(message.message_id),
        command=parse_command(text),
        mentions_bot=mentions_bot or bool(replied and replied.from_user and replied.from_user.id == me.id),
        mentions_others=mentions_others,
        quote=_quote(message, me),
        attachments=attachments,
        private_thread=bool(message.chat.is_direct_messages),
    )


def read_press(channel: str, me: User, press: CallbackQuery) -> Incoming | None:
    if press.message is None or not press.data:
        return None
    chat, author = press.message.chat, _user(press.from_user)
    return Incoming(
        id=f"{me.id}:{chat.id}:press:{press.id}",
        address=_address(channel, chat, press.message if isinstance(press.message, Message) else None, author),
        kind=_kind(chat),
        author=author,
        text=press.data,
        sent_at=datetime.now(UTC),
        command=parse_command(press.data),
        mentions_bot=True,
        private_thread=bool(chat.is_direct_messages),
    )


def _address(channel: str, chat: Chat, message: Message | None, author: Author) -> Address:
    if chat.is_direct_messages:
        # One supergroup holds all direct messages to a channel, and each subscriber sees only their own topic.
        # A press on an inaccessible message names no topic, and still must not land in a shared session.
        theirs = message.direct_messages_topic if message else None
        return Address(channel, str(chat.id), f"{DIRECT_TOPIC}{theirs.topic_id if theirs else author.id}")
    # An ordinary reply in a supergroup has a thread id too.
    topic = message.message_thread_id if message and message.is_topic_message else None
    return Address(channel, str(chat.id), str(topic) if topic else None)


def _kind(chat: Chat) -> ChatKind:
    return "direct" if chat.type == Chat.PRIVATE else "group"


def _user(user: User) -> Author:
    return Author(str(user.id), user.full_name, user.is_bot)


def _author(message: Message) -> Author | None:
    if sender := message.sender_chat:
        # Here `from` is a placeholder account that all of Telegram shares.
        name = "Anonymous admin" if sender.id == message.chat_id else f"{sender.effective_name} (channel)"
        return Author(f"anonymous{message.chat_id}_{abs(sender.id)}", name, bool(message.is_automatic_forward))
    return _user(message.from_user) if message.from_user else None


def _attachments(message: Message) -> tuple[Attachment, ...]:
    for field in _ATTACHMENTS:
        content = getattr(message, field, None) or message.api_kwargs.get(field)
        if content or field in message.api_kwargs.get("unreadable", ()):
            return (_attachment(field, content),)
    return ()


def _attachment(field: str, content: Any) -> Attachment:
    name, kind = field.replace("_", " "), _ATTACHMENTS[field]
    if field == "photo" and content:
        content = max(content, key=lambda size: size.width * size.height)
    if field == "sticker" and content and (content.is_animated or content.is_video):
        return Attachment("animated sticker", "other")
    if not hasattr(content, "file_id"):
        return Attachment(name, kind)
    file, (suffix, media_type) = content.to_dict(), _FORMATS.get(field, ("", None))
    return Attachment(
        file.get("file_name") or name + suffix,
        kind,
        media_type=file.get("mime_type") or media_type,
        size=file.get("file_size"),
        seconds=file.get("duration"),
        file_id=file["file_id"],
    )


def _words(message: Message, me: User) -> tuple[str, bool, bool]:
    """The text with hidden links spelled out, and whether it mentions the bot, and anyone else."""
    units = (message.text or message.caption or "").encode("utf-16-le", "replace")

    def between(start: int, end: int) -> str:
        return units[2 * start : 2 * end].decode("utf-16-le", "replace")

    text, done, mentions_bot, mentions_others = "", 0, False, False
    for entity in sorted(message.entities or message.caption_entities, key=lambda entity: entity.offset):
        if entity.offset < done or not (entity.url or entity.user or entity.type == MessageEntity.MENTION):
            continue
        text += between(done, entity.offset)
        done = entity.offset + entity.length
        span = between(entity.offset, done)
        if entity.url:
            text += span if span == entity.url else f"{span} ({entity.url})"
        elif entity.user.id == me.id if entity.user else span.lower() == me.name.lower():
            text, mentions_bot = text.removesuffix(" "), True
        else:
            text, mentions_others = f"{text}@{span.removeprefix('@')}", True
    return (text + between(done, len(units))).strip(), mentions_bot, mentions_others


def _replied_to(message: Message) -> Message | None:
    # Every message in a topic is a reply to the topic's creation unless it replies to something else.
    replied = message.reply_to_message
    return None if replied is None or replied.forum_topic_created else replied


def _quote(message: Message, me: User) -> Quote | None:
    chosen = message.quote.text if message.quote else ""
    if replied := _replied_to(message):
        author = _author(replied)
        text = chosen or _words(replied, me)[0] or "".join(f"[{item.name}]" for item in _attachments(replied))
        return Quote(author.name if author else "someone", text) if text else None
    return Quote(_origin_name(message.external_reply and message.external_reply.origin), chosen) if chosen else None


def _origin_name(origin: object) -> str:
    match origin:
        case MessageOriginUser():
            return origin.sender_user.full_name
        case MessageOriginHiddenUser():
            return origin.sender_user_name
        case MessageOriginChat(sender_chat=chat) | MessageOriginChannel(chat=chat):
            return chat.effective_name or "a chat"
    return "someone"
