"""Warns of bindings that let in less than they seem to, and suggests the `groups` line that lets in the rest."""

from collections.abc import Iterator, Mapping, Sequence

from gateway.config import platforms
from gateway.config.chats import ChannelSettings, Match
from gateway.config.problems import Key


def closed_binding_warnings(
    channels: Mapping[str, ChannelSettings], matches: Sequence[Match]
) -> Iterator[tuple[Key, str]]:
    for index, match in enumerate(matches):
        if not (closed := _closed_place(match)):
            continue
        place, what = closed
        for name in _channels_of(channels, match, place):
            channel = channels[name]
            is_listed = not {place, match.guild_id, match.team_id}.isdisjoint(channel.groups)
            is_bound = match.peer_id and any(_opens_whole_chat(other, name, match) for other in matches)
            if channel.group_policy == "allowlist" and not is_listed and not is_bound:
                line = f"groups: [{', '.join([*channel.groups, place])}]"
                yield ("bindings", index, "match"), f"{what}, set this under channels.{name}: {line}"


def _closed_place(match: Match) -> tuple[str, str] | None:
    """Return the id of a place that the match names but does not let in, and the start of the warning."""
    if match.peer and match.peer.kind == "direct":
        return None
    part = "that thread" if match.thread else "those roles" if match.roles else None
    if match.peer_id and part:
        return match.peer_id, f"this lets in only {part}, not the rest of the chat. To let in all of the chat"
    if (space := match.guild_id or match.team_id) and not (match.peer_id or part):
        word = "server" if match.guild_id else "workspace"
        return space, f"this picks the agent but lets nobody in. To let in every channel of that {word}"
    return None


def _channels_of(channels: Mapping[str, ChannelSettings], match: Match, place: str) -> list[str]:
    asked = {field for field in platforms.MATCH_FIELDS if getattr(match, field)}
    names = [name for name in channels if match.channel in (None, name)]
    names = [name for name in names if asked.issubset(channels[name].platform.match_fields)]
    return [name for name in names if channels[name].platform.ids.fits(place, "group")] or names


def _opens_whole_chat(other: Match, channel: str, match: Match) -> bool:
    is_for_groups = other.peer is not None and other.peer.kind != "direct"
    is_same_chat = other.peer_id == match.peer_id and other.channel in (None, channel)
    return is_for_groups and is_same_chat and not (other.thread or other.roles)
