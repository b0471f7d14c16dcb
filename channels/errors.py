"""The failures that adapters report. Their texts are read by people and hold no token."""

from channels.sizes import size_in_words


class ChannelDown(Exception):
    """The connection ended. The text says what to change, if anything."""

    def __init__(self, advice: str, *, needs_owner: bool = False, after: float | None = None) -> None:
        super().__init__(advice)
        self.needs_owner = needs_owner
        """True for a bad token, scope or intent: trying again soon is useless, and some platforms punish it."""
        self.after = after
        """The seconds that the platform has asked to wait before the next try."""


class SendFailed(Exception):
    """A send, edit or delete did not get a receipt, or a download did not get its file."""


class TryAgain(SendFailed):
    """A transient failure. That includes a bad token or a channel that is not connected yet, so that replies wait."""

    def __init__(
        self, reason: str, *, after: float | None = None, may_have_arrived: bool = False, whole_channel: bool = False
    ) -> None:
        super().__init__(reason)
        self.after = after
        self.may_have_arrived = may_have_arrived
        self.whole_channel = whole_channel
        """Nothing may be sent to any of the channel's chats for `after` seconds."""


class Refused(SendFailed):
    """A permanent failure: the chat is gone, the bot is blocked, the file is too large."""


class MessageGone(Refused):
    """The message to edit was deleted or can no longer be changed."""


class Unsupported(Refused):
    """The server lacks the method for this kind of preview, or does not offer it in this chat."""


class TooLarge(Refused):
    def __init__(self, limit: int) -> None:
        super().__init__(f"it is larger than the limit of {size_in_words(limit)}")


class NotServed(Refused):
    """A file's address has expired, or the file is gone."""


class ChatMoved(SendFailed):
    """The chat has a new id."""

    def __init__(self, new_chat: str) -> None:
        super().__init__(f"the chat moved to {new_chat}")
        self.new_chat = new_chat
