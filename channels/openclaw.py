"""How OpenClaw writes each platform's settings, for `baton import openclaw`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Dialect:
    tokens: Mapping[str, tuple[str, ...]]
    """For each of Baton's token settings, OpenClaw's keys for it. A key that ends in `File` names a file."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """OpenClaw's key for each other setting."""
    prefixes: tuple[str, ...] = ()
    """What may stand before an id, beside the platform's name, `user`, `group` and `channel`."""
    upper_case_ids: bool = False
    places: tuple[str, ...] = ("groups",)
    """The keys of the map from a group's id to its rules. The first that is present counts."""
    parts: Literal["topics", "channels", ""] = ""
    """The key of the map inside a group's rules: a group's topics, or a server's channels."""
    senders: str = "users"
    """The key in a group's rules that lists who may speak."""
    group_senders: tuple[str, ...] = ()
    """The keys that list who may speak in a group without a list of its own. The first with entries counts."""
    needs_senders: bool = False
    """With `groupPolicy: allowlist`, a group without any list is not taken as open to all its members."""
    lists_intersect: bool = False
    """A group's own list may hold on top of the channel's, and not in its place."""
    wildcard_disables: bool = False
    """An entry inherits `enabled: false` from the entry `*`."""
    has_group_dms: bool = False
    """Baton takes them as groups, unless its `group_dms` is off. OpenClaw ignored them without `dm.groupEnabled`."""
    invitations: str = ""
    """The key that is `always` if the bot accepted every invitation."""
    new_token: str = ""
    """Why the token can't be brought."""


DIALECTS = {
    "telegram": Dialect(
        tokens={"token": ("tokenFile", "botToken")},
        settings={"api_url": "apiRoot", "proxy": "proxy"},
        prefixes=("tg",),
        parts="topics",
        senders="allowFrom",
        group_senders=("groupAllowFrom", "allowFrom"),
        needs_senders=True,
    ),
    "slack": Dialect(
        tokens={"bot_token": ("botToken",), "app_token": ("appToken",)},
        upper_case_ids=True,
        places=("channels",),
        wildcard_disables=True,
        has_group_dms=True,
    ),
    "discord": Dialect(tokens={"token": ("token",)}, settings={"proxy": "proxy"}, places=("guilds",), parts="channels"),
    "matrix": Dialect(
        tokens={"token": ("accessToken", "password")},
        settings={"homeserver": "homeserver", "user_id": "userId"},
        prefixes=("room",),
        places=("groups", "rooms"),
        group_senders=("groupAllowFrom",),
        lists_intersect=True,
        invitations="autoJoin",
        new_token="the old device's encryption keys stay behind, so Baton needs a new token",
    ),
}

REFUSED = {"whatsapp": "it is a linked device, and Baton uses WhatsApp's Agent Platform, which has keys of its own"}
"""Why a platform that Baton has can't be brought."""
