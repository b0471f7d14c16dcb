"""The `channels` and `bindings` sections."""

from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import BeforeValidator, Field, WrapValidator, field_validator, model_validator

from channels.platform import Platform, PlatformSettings
from gateway.config import platforms
from gateway.config.ids import Id, IdOrTeam
from gateway.config.values import TERMINAL, Section, checked_url, one_of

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


class ChannelSettings(Section, PlatformSettings):
    """The settings that every channel has. `settings_model` adds those of its platform."""

    platform: ClassVar[Platform] = Platform("")
    # Dropping an empty variable would let everybody in.
    kept_when_empty = ("group_allow_from",)
    never_blank = kept_when_empty

    type: Annotated[str, BeforeValidator(platforms.checked)] = Field(description="The platform. Unset, the name.")
    api_url: str | None = Field(default=None, description="The API, if not the platform's own.")
    dm_policy: Annotated[DmPolicy, one_of("policy", get_args(DmPolicy))] = Field(
        default="pairing", description="Who may write to the bot directly."
    )
    allow_from: tuple[IdOrTeam, ...] = Field(default=(), description="Users or {team_id} workspaces whose DMs get in.")
    block_from: tuple[IdOrTeam, ...] = Field(default=(), description="Users or chats that never get in.")
    group_policy: Annotated[GroupPolicy, one_of("policy", get_args(GroupPolicy))] = Field(
        default="allowlist", description="Which groups the bot answers in."
    )
    groups: tuple[Id, ...] = Field(default=(), description="The chats, channels or guilds that get in.")
    group_allow_from: GroupSenders | None = Field(
        default=None, description="Who may start runs in its groups, beside the owner and admins. Unset, every member."
    )
    exempt_admins: bool = Field(
        default=True, description="The owner and admins get in without being in allowFrom or groupAllowFrom."
    )
    require_mention: bool = Field(default=True, description="In groups, answer only when addressed.")
    follow_threads: bool = Field(default=True, description="A thread that it has spoken in needs no mention.")
    allow_bots: tuple[Id, ...] = Field(default=(), description="Bots whose messages start runs.")
    streaming: bool = Field(default=True, description="Show a reply while it is written.")

    @field_validator("api_url")
    @classmethod
    def _is_url(cls, value: object) -> object:
        return checked_url(value) if isinstance(value, str) else value

    @field_validator("allow_from", "block_from")
    @classmethod
    def _canonical(cls, ids: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(cls.platform.ids.canonical, ids))

    @property
    def login(self) -> object:
        """The settings that a connection is made from. A change to any other needs no new connection."""
        return self.type, [getattr(self, name) for name in self.platform.settings.model_fields]


@cache
def settings_model(platform: Platform) -> type[ChannelSettings]:
    own: dict[str, Any] = {"api_url": platform.settings.model_fields["api_url"]}  # it may have a default, or need one
    for name, default in platform.defaults.items():
        own[name] = Field(default=default, description=ChannelSettings.model_fields[name].description)
    annotations = {name: ChannelSettings.__annotations__[name] for name in platform.defaults}
    namespace = {"platform": platform, **own, "__annotations__": {"api_url": own["api_url"].annotation, **annotations}}
    return type(ChannelSettings.__name__, (ChannelSettings, platform.settings), namespace)


def channel_settings(data: Any) -> Any:
    if not isinstance(data, dict):
        return data
    given = {name: value for name, value in data.items() if (name, value) != ("api_url", None)}  # empty is not set
    return settings_model(platforms.get(data["type"].lower())).model_validate(given)


class Peer(Section):
    kept_when_empty = ("kind", "id")
    never_blank = kept_when_empty

    kind: PeerKind | None = Field(default=None, description="direct or group.")
    id: Id | None = Field(default=None, description="The user's or the group's id.")


class Match(Section):
    # Dropping an empty variable would silently widen the binding.
    kept_when_empty = ("channel", "thread", "guild_id", "team_id", "roles")
    # In `id: #general`, YAML sees a comment.
    never_blank = (*kept_when_empty, "peer")

    channel: str | None = Field(default=None, description="A name from channels, terminal or api.")
    peer: Peer | None = Field(default=None, description="The person or group.")
    thread: Id | None = Field(default=None, description="A thread's or a topic's id.")
    guild_id: Id | None = Field(default=None, description="A {guild_id} server's id.")
    team_id: Id | None = Field(default=None, description="A {team_id} workspace's id.")
    roles: tuple[Id, ...] = Field(default=(), description="{roles} role ids; the author needs one of them.")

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
