"""What a chat platform tells the gateway about itself. A `baton.channels` entry point names a `Platform` subclass."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib.util import find_spec
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from channels.checks import Check
from channels.protocol import Channel
from channels.proxy import proxy_url
from channels.types import Address, ChatKind


@dataclass(frozen=True)
class Token:
    """Marks a setting, in `Annotated`, as a secret without which the channel is off."""

    variable: str = ""
    """The variable in .env that `baton init` writes it to. Without one, init does not offer the platform."""
    hint: str = ""
    """Tells a person where to get the token."""


@dataclass(frozen=True)
class Asked:
    """Marks a setting, in `Annotated`, that is no secret and that `baton init` asks for before the tokens."""

    question: str


class PlatformSettings(BaseModel):
    """A platform's own settings under `channels.<name>`. Each `Token` and `SecretStr` is redacted everywhere."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    api_url: str | None = None

    @classmethod
    def tokens(cls) -> dict[str, Token]:
        fields = cls.model_fields.items()
        return {name: mark for name, field in fields for mark in field.metadata if isinstance(mark, Token)}

    @classmethod
    def asked(cls) -> dict[str, Asked]:
        fields = cls.model_fields.items()
        return {name: mark for name, field in fields for mark in field.metadata if isinstance(mark, Asked)}

    @property
    def enabled(self) -> bool:
        return all(getattr(self, name) for name in self.tokens())

    def __repr_args__(self) -> tuple[()]:
        return ()  # a repr ends up in logs


class ProxySettings(PlatformSettings):
    """The settings of a platform whose channel can name its own proxy."""

    proxy: Annotated[str, AfterValidator(proxy_url)] | None = Field(
        default=None, description="An HTTP or SOCKS5 proxy for this channel, in place of the environment's."
    )


@dataclass(frozen=True)
class Ids:
    """The shapes of ids, as regular expressions. Unset, an id is opaque: any text without white space."""

    user: str = r"\S+"
    group: str = r"\S+"
    thread: str = r"\S+"
    other_direct: str = "(?!)"
    """The shape of senders and direct chats that `direct_address` can't be asked for, such as bots."""
    lower_case: bool = False
    """The channel gives ids in lower case, and one that is typed in another case means the same."""
    hint: str = ""
    """Says what an id looks like. If it is set, one of another shape is refused with it."""

    def canonical(self, id: str) -> str:
        return id.lower() if self.lower_case else id

    def fits(self, id: str, *shapes: Literal["user", "group", "thread", "other_direct"]) -> bool:
        return any(re.fullmatch(getattr(self, shape), id, re.ASCII) for shape in shapes)

    def kinds(self, id: str) -> list[ChatKind]:
        """Return what the id may name: `direct` for a sender, `group` for a group or a server."""
        kinds: list[ChatKind] = ["direct"] if self.fits(id, "user", "other_direct") else []
        return [*kinds, "group"] if self.fits(id, "group") else kinds


@dataclass(frozen=True)
class Capabilities:
    edit: bool = True
    """Without it, there are no previews and no progress messages, and `Channel.edit` is never called."""
    threads: bool = True
    """Without them, a binding or a job that names a thread is refused."""
    buttons: bool = True
    """Without them, a button's command is written under the message."""
    reactions: bool = True
    """Without them, `Channel.working` is given no message to react to."""
    voice: bool = True
    """Without it, audio is saved like any other file, and not transcribed."""


class Platform:
    """Describes a chat platform and makes its channels. Only `connect` has to be written.

    The module is imported with the config, so import an SDK inside the methods.
    """

    title = ""
    order = 100
    """The platform's place in lists. The first platform is init's default, and the example in messages."""
    settings: ClassVar[type[PlatformSettings]] = PlatformSettings
    defaults: ClassVar[Mapping[str, object]] = {}
    """Its own defaults for the settings that every channel has, such as `dm_policy`."""
    extra_modules: tuple[str, ...] = ()
    """The modules that come with Baton's optional extra of the platform's name."""
    capabilities = Capabilities()
    ids = Ids()
    match_fields: ClassVar[tuple[Literal["guild_id", "team_id", "roles"], ...]] = ()
    """The optional fields of a binding's match that the platform has. `Incoming.space` is the guild or the team."""
    direct_chat_is_user = False
    """A direct chat's id is the person's."""
    thread_word = "thread"
    """The word for a thread in session keys."""
    threads_have_own_ids = False
    """A thread's id names it without its chat's."""
    direct_threads_are_apart = True
    """A thread in a direct chat is a conversation of its own, and not a reply within the chat's."""
    follows_threads = True
    """A thread is one conversation, so `followThreads` holds there."""
    splits_text_at: int | None = None
    """The length at which the platform's apps cut a long text into several messages, which the gateway joins again."""
    speech_format = "opus"
    """The format of spoken answers, as OpenAI names it: one that all of the platform's apps play."""
    command_prefix = "/"
    preview_seconds = 1.0
    single_listener = False
    """A second program on the bot takes its messages. A channel that meets one saves the time as `rival_seen_at`."""
    catches_up = False
    """Its channel reads history from cursors in its saved state, which `cursors_at` can move."""
    unheard_hint = ""
    """A reason why a message may never arrive on this platform, for `baton why`."""
    token_pattern = webhook_pattern = "(?!)"
    """Regular expressions for anybody's tokens, and for a webhook's URL up to its secret. Handoffs leave those out."""

    def __init__(self, name: str) -> None:
        self.name, self.title = name, self.title or name

    def missing_extra(self) -> str | None:
        """Say what to install, if the platform can't run without it."""
        if all(map(find_spec, self.extra_modules)):
            return None
        return f"{self.title} needs Baton's {self.name} extra. Run pip install '/path/to/the/clone[{self.name}]'."

    def connect(self, name: str, settings: Any) -> Channel:
        """Make the channel, with no connection yet. It is called in a thread."""
        raise NotImplementedError

    def check(self, name: str, settings: Any, *, probe: bool, in_groups: bool) -> Check | None:
        """Try the settings, for `baton doctor` and `baton init`. Only with `probe` may it interrupt a listener."""
        return None

    def cursors_at(self, state: Mapping[str, str], at: datetime) -> dict[str, str]:
        """Return the changes to a channel's saved state that skip all history up to `at`, after a restore."""
        return {}

    def bot_id(self, settings: Any) -> str:
        """Identify the bot, so that a renamed channel is recognised. Only a hash of it is stored."""
        token = next((getattr(settings, name) for name in self.settings.tokens()), None)
        return token or str([getattr(settings, name) for name in self.settings.model_fields])

    def bot_id_in(self, incoming_id: str) -> str | None:
        """The `bot_id` of the bot that received a message, if `Incoming.id` holds it."""
        return None

    async def is_ours(self, settings: Any, direct_chats: Sequence[str], sent: Sequence[tuple[Address, str]]) -> bool:
        """Whether the bot is in one of those chats or wrote one of those messages. Raises `TryAgain` if unknown."""
        return False
