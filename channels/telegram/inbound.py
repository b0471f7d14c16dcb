"""Telegram's updates as `Incoming` messages.

They are read as JSON. The SDK's classes refuse a whole update over one field that a server of another version lacks.
"""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from telegram import User

from channels.commands import parse_command
from channels.telegram.contents import attachments, name_of, unknown_content
from channels.telegram.threads import Threads
from channels.telegram.words import Json, Words
from channels.types import Address, Attachment, Author, ChatKind, Edit, Incoming, Quote

_AIMED_COMMAND = re.compile(r"(/[\w-]+)@(\w+)")
# These change with no word from their author: by a move, a vote or somebody's tick.
_SELF_CHANGING = {"location", "poll", "checklist", "game"}


@dataclass(frozen=True)
class Reader:
    """Reads the updates of one bot."""

    channel: str
    me: User
    threads: Threads

    def read(self, update: Json) -> Incoming | None:
        """The update as an `Incoming`, or None for service events and the bot's own messages."""
        if press := update.get("callback_query"):
            return self._press(press)
        if edited := update.get("edited_message"):
            return self._edit(edited, update["update_id"])
        return self._message(update["message"]) if "message" in update else None

    def _message(self, message: Json) -> Incoming | None:
        chat, author = message["chat"], _author(message)
        if author is None or author.id == str(self.me.id):
            return None
        # A forward is somebody else's words: neither a command nor a mention of the bot.
        origin = message.get("forward_origin")
        own = {} if origin else message
        words, bare = Words(own, self.me), Words(own, self.me, bare=True).text
        files = _attachments(own, words)
        if not (origin or words.text or words.mentions_bot or files):
            return None
        if aimed := _AIMED_COMMAND.match(bare):
            if aimed[2].lower() == (self.me.username or "").lower():
                bare, words.mentions_bot = aimed[1] + bare[aimed.end() :], True
            else:
                words.mentions_others = True
        command, replied = parse_command(bare), _replied_to(message)
        return Incoming(
            # A person's chat has the same id with every bot, and each bot numbers its messages from 1.
            id=f"{self.me.id}:{chat['id']}:{message['message_id']}",
            address=Address(self.channel, str(chat["id"]), self.threads.of(message, author.id)),
            kind=_kind(chat),
            author=author,
            text=bare if command else words.text,
            sent_at=datetime.fromtimestamp(message["date"], UTC),
            message_id=str(message["message_id"]),
            command=command,
            mentions_bot=words.mentions_bot or replied.get("from", {}).get("id") == self.me.id,
            mentions_others=words.mentions_others,
            quote=_quote(message),
            attachments=files,
            private_thread=bool(chat.get("is_direct_messages")),
            forwarded=(_quoted(_origin_name(origin), message),) if origin else (),
            chat_title=chat.get("title"),
            thread_title=self.threads.title(message),
        )

    def _edit(self, message: Json, update_id: int) -> Incoming | None:
        # A link's preview changes a message too, but gives it no `edit_date`.
        if not message.get("edit_date") or message.keys() & _SELF_CHANGING or not (new := self._message(message)):
            return None
        return replace(
            new,
            id=f"{new.id}:edit:{message['edit_date']}:{update_id}",
            sent_at=datetime.fromtimestamp(message["edit_date"], UTC),
            edit=Edit(new.id, new.sent_at),
        )

    def _press(self, press: Json) -> Incoming | None:
        if not (press.get("message") and press.get("data")):
            return None
        chat, author = press["message"]["chat"], _user(press["from"])
        return Incoming(
            id=f"{self.me.id}:{chat['id']}:press:{press['id']}",
            address=Address(self.channel, str(chat["id"]), self.threads.of(press["message"], author.id)),
            kind=_kind(chat),
            author=author,
            text=press["data"],
            sent_at=datetime.now(UTC),
            command=parse_command(press["data"]),
            mentions_bot=True,
            private_thread=bool(chat.get("is_direct_messages")),
        )


def message_in(update: Json) -> Json:
    """The message that an update is about, or an empty one."""
    holder = update.get("callback_query") or update
    return holder.get("message") or holder.get("edited_message") or {}


def _kind(chat: Json) -> ChatKind:
    return "direct" if chat["type"] == "private" else "group"


def _user(user: Json) -> Author:
    return Author(str(user["id"]), name_of(user), bool(user.get("is_bot")))


def _author(message: Json) -> Author | None:
    if sender := message.get("sender_chat"):
        # Here `from` is a placeholder account that all of Telegram shares.
        chat, is_post = message["chat"]["id"], bool(message.get("is_automatic_forward"))
        name = "Anonymous admin" if sender["id"] == chat else f"{name_of(sender)} (channel)"
        return Author(f"anonymous{chat}_{abs(sender['id'])}", name, is_bot=is_post, is_anonymous=not is_post)
    return _user(message["from"]) if "from" in message else None


def _attachments(message: Json, words: Words) -> tuple[Attachment, ...]:
    found = tuple(each for holder in (message, *words.media) for each in attachments(holder))
    return found if found or words.text or words.mentions_bot else unknown_content(message)


def _replied_to(message: Json) -> Json:
    # Every message in a forum's topic is a reply to the topic's creation unless it replies to something else.
    replied = message.get("reply_to_message") or {}
    return {} if "forum_topic_created" in replied else replied


def _quote(message: Json) -> Quote | None:
    if replied := _replied_to(message):
        author = _author(replied)
        name = author.name if author else "someone"
        if "forward_origin" in replied and not replied.get("is_automatic_forward"):
            name = f"{_origin_name(replied['forward_origin'])}, forwarded by {name}"
        quote = replace(_quoted(name, replied), author=author)
    elif external := message.get("external_reply"):
        origin = external.get("origin", {})
        author = _user(origin["sender_user"]) if "sender_user" in origin else None
        quote = Quote(_origin_name(origin), "", author, attachments(external))
    elif story := message.get("reply_to_story"):
        quote = Quote(name_of(story["chat"]), "", attachments=attachments({"story": story}))
    else:
        return None
    quote = replace(quote, text=_chosen_part(message, replied) or quote.text)
    return quote if quote.text or quote.attachments else None


def _chosen_part(message: Json, replied: Json) -> str:
    """The words, task or poll option that a reply picks out."""
    if task := message.get("reply_to_checklist_task_id"):
        tasks = replied.get("checklist", {}).get("tasks", ())
        return next((each["text"] for each in tasks if each["id"] == task), "")
    if option := message.get("reply_to_poll_option_id"):
        options = replied.get("poll", {}).get("options", ())
        return next((each["text"] for each in options if each.get("persistent_id") == option), "")
    return Words(message.get("quote", {})).text


def _quoted(name: str, message: Json) -> Quote:
    words = Words(message)
    return Quote(name, words.text, attachments=_attachments(message, words))


def _origin_name(origin: Json) -> str:
    source = origin.get("sender_user") or origin.get("sender_chat") or origin.get("chat") or {}
    name = origin.get("sender_user_name") or name_of(source)
    return f"{name}, signed {origin['author_signature']}" if origin.get("author_signature") else name
