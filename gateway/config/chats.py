"""The `channels` and `bindings` sections."""

from typing import Annotated, Literal, Self, get_args

from pydantic import BeforeValidator, Field, WrapValidator, model_validator

from gateway.config.values import TERMINAL, Id, IdOrTeam, Platform, Section, Url, checked_platform, is_platform, one_of

DmPolicy = Literal["pairing", "allowlist", "open", "disabled"]
GroupPolicy = Literal["allowlist", "open", "disabled"]
PeerKind = Annotated[
    Literal["direct", "group"],
    one_of(
        "kind", ("direct", "group"), {"dm": "direct", "private": "direct", "channel": "group", "supergroup": "group"}
    ),
]

EVERYBODY = "*"
GroupSenders = tuple[Annotated[IdOrTeam, WrapValidator(lambda id, check: id if id == EVERYBODY else check(id))], ...]

TOKEN_FIELDS = {"telegram": ("token",), "slack": ("bot_token", "app_token"), "discord": ("token",)}


def token_fields(platform: str) -> tuple[str, ...]:
    """A plug-in's channel takes `token`."""
    return TOKEN_FIELDS.get(platform, ("token",)) if is_platform(platform) else ()


class ChannelSettings(Section):
    # Dropping an empty variable would let everybody in.
    kept_when_empty = ("group_allow_from",)
    never_blank = kept_when_empty

    type: Annotated[Platform | str, BeforeValidator(checked_platform)] = Field(
        description="The platform. Unset, the name."
    )
    token: str = Field(default="", repr=False, description="A Telegram or Discord bot's token.")
    bot_token: str = Field(default="", repr=False, description="Slack's xoxb- token.")
    app_token: str = Field(default="", repr=False, description="Slack's xapp- token, for Socket Mode.")
    api_url: Url | None = Field(default=None, repr=False, description="The API, if not the platform's own.")
    dm_policy: Annotated[DmPolicy, one_of("policy", get_args(DmPolicy))] = Field(
        default="pairing", description="Who may write to the bot directly."
    )
    allow_from: tuple[IdOrTeam, ...] = Field(default=(), description="Users or Slack workspaces whose DMs get in.")
    block_from: tuple[IdOrTeam, ...] = Field(default=(), description="Users or chats that never get in.")
    group_policy: Annotated[GroupPolicy, one_of("policy", get_args(GroupPolicy))] = Field(
        default="allowlist", description="Which groups the bot answers in."
    )
    groups: tuple[Id, ...] = Field(default=(), description="The chats, channels or guilds that get in.")
    group_allow_from: GroupSenders | None = Field(
        default=None, description="Who may start runs in its groups, beside the owner and admins. Unset, every member."
    )
    require_mention: bool = Field(default=True, description="In groups, answer only when addressed.")
    follow_threads: bool = Field(default=True, description="A thread that it has spoken in needs no mention.")
    allow_bots: tuple[Id, ...] = Field(default=(), description="Bots whose messages start runs.")
    streaming: bool = Field(default=True, description="Show a reply while it is written.")

    @property
    def login(self) -> object:
        """What a connection is made from. The other settings apply without a new one."""
        return self.type, self.token, self.bot_token, self.app_token, self.api_url

    @property
    def enabled(self) -> bool:
        return all(getattr(self, field) for field in token_fields(self.type))


class Peer(Section):
    kept_when_empty = ("kind", "id")
    never_blank = kept_when_empty

    kind: PeerKind | None = Field(default=None, description="direct or group.")
    id: Id | None = Field(default=None, description="The user's or the group's id.")


class Match(Section):
    # Dropping an empty variable would widen the binding without a word.
    kept_when_empty = ("channel", "thread", "guild_id", "team_id", "roles")
    # In `id: #general`, YAML sees a comment.
    never_blank = (*kept_when_empty, "peer")

    channel: str | None = Field(default=None, description="A name from channels, terminal or api.")
    peer: Peer | None = Field(default=None, description="The person or group.")
    thread: Id | None = Field(default=None, description="A thread's or a Telegram topic's id.")
    guild_id: Id | None = Field(default=None, description="A Discord server's id.")
    team_id: Id | None = Field(default=None, description="A Slack workspace's id.")
    roles: tuple[Id, ...] = Field(default=(), description="Discord role ids; the author needs one of them.")

    @property
    def peer_id(self) -> str | None:
        return self.peer.id if self.peer else None

    @model_validator(mode="after")
    def _can_match(self) -> Self:
        peer = self.peer or Peer()
        if peer.kind == "direct" and (self.guild_id or self.roles):
            raise ValueError("a direct chat has no guild and no roles, so the binding could never match")
        if self.channel == TERMINAL and (peer.kind == "group" or self.thread):
            raise ValueError("the terminal has no groups or threads, so the binding could never match")
        return self


class Binding(Section):
    kept_when_empty = ("group_allow_from",)
    never_blank = kept_when_empty

    agent_id: str = Field(description="The agent that answers.")
    match: Match = Field(default=Match(), description="Every field given must hold.")
    require_mention: bool | None = Field(default=None, description="Overrides the channel's.")
    follow_threads: bool | None = Field(default=None, description="Overrides the channel's.")
    group_allow_from: GroupSenders | None = Field(
        default=None, description="Overrides the channel's, in every group that this matches."
    )
    allow_bots: tuple[Id, ...] | None = Field(default=None, description="Overrides the channel's.")
    streaming: bool | None = Field(default=None, description="Overrides the channel's.")
