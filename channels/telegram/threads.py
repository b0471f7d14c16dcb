"""Finds a message's thread and that thread's title, remembering what Telegram says only once."""

from channels.protocol import Host
from channels.telegram.words import Json
from channels.types import DIRECT_TOPIC

POST = "post-"
"""The id prefix of the comments under a channel's post. The rest is the id of the post's copy in the linked group."""

MAX_POSTS = 2000
_POSTS, _TITLE = "posts:", "title:"


class Threads:
    """The posts and the topics' names that are known, kept in the channel's saved state.

    A reply to a comment looks like any other reply. Only its root's id, if that is known as a post, tells them apart.
    """

    def __init__(self, host: Host, state: dict[str, str]) -> None:
        self._host, self._state = host, state
        self._unsaved: dict[str, str] = {}

    def learn(self, message: Json) -> None:
        """Note a post or a topic's name that this message shows. Call it before `of`."""
        chat, replied = message["chat"], message.get("reply_to_message") or {}
        key = f"{_POSTS}{chat['id']}"
        for post in (message, replied):
            if post.get("is_automatic_forward") and str(post["message_id"]) not in (known := self._posts(message)):
                self._state[key] = self._unsaved[key] = " ".join([*known, str(post["message_id"])][-MAX_POSTS:])
        key = f"{_TITLE}{chat['id']}:{message.get('message_thread_id')}"
        if chat["type"] == "private":
            # Its messages don't carry the name, as a forum's do. That is a person's own words, so it is not saved.
            if name := (message.get("forum_topic_created") or message.get("forum_topic_edited") or {}).get("name"):
                self._state[key] = name
        elif name := message.get("forum_topic_edited", {}).get("name"):
            self._state[key] = self._unsaved[key] = name

    async def save(self) -> None:
        if self._unsaved:
            await self._host.save_state(self._unsaved)
            self._unsaved = {}

    def of(self, message: Json, sender: str) -> str | None:
        if message["chat"].get("is_direct_messages"):
            # One supergroup holds all direct messages to a channel, and each subscriber sees only their own topic.
            # A press on an inaccessible message names no topic, and still must not land in a shared session.
            return f"{DIRECT_TOPIC}{message.get('direct_messages_topic', {}).get('topic_id', sender)}"
        if message.get("is_topic_message"):
            return str(message["message_thread_id"])
        # An ordinary reply in a supergroup has a thread id too: that of the first message in its chain.
        replied = message.get("reply_to_message") or message
        root = str(message.get("message_thread_id") or replied["message_id"])
        return f"{POST}{root}" if root in self._posts(message) else None

    def title(self, message: Json) -> str | None:
        if not message.get("is_topic_message"):
            return None
        # A topic's creation keeps the first name for ever.
        first = (message.get("reply_to_message") or {}).get("forum_topic_created", {}).get("name")
        return self._state.get(f"{_TITLE}{message['chat']['id']}:{message['message_thread_id']}", first)

    def _posts(self, message: Json) -> list[str]:
        return self._state.get(f"{_POSTS}{message['chat']['id']}", "").split()
