"""Finds the binding that applies to a message."""

from channels.platform import Platform
from gateway.config import Config, Match, Peer, platforms
from gateway.routing.origin import Origin, place_ids, platform_of


def winner(config: Config, origin: Origin) -> int | None:
    """The index of the most specific binding that matches; of equals, the first."""
    matching = [index for index, each in enumerate(config.bindings) if not mismatch(config, each.match, origin)]
    return max(matching, key=lambda index: specificity(config.bindings[index].match, origin), default=None)


def reasons(config: Config, origin: Origin) -> list[str]:
    """Why each binding won or lost, in file order."""
    best = winner(config, origin)
    top = None if best is None else specificity(config.bindings[best].match, origin)

    def reason(index: int, match: Match) -> str:
        if failed := mismatch(config, match, origin):
            return failed
        level = specificity(match, origin)
        matched = f"it matches {level[1]}"
        if index == best:
            return matched
        return f"{matched}, but bindings[{best}] {'comes first' if level == top else 'is more specific'}"

    return [reason(index, each.match) for index, each in enumerate(config.bindings)]


def mismatch(config: Config, match: Match, origin: Origin) -> str | None:
    """Describe the first field of the match that does not hold, or return None if the message matches."""
    platform, peer = platforms.get(platform_of(config, origin.channel)), match.peer or Peer()
    fields = platform.match_fields
    if match.channel not in (None, origin.channel):
        return f"it needs channel {match.channel}"
    if peer.kind not in (None, origin.kind):
        return f"it needs a {peer.kind} chat"
    if peer.id is not None and platform.ids.canonical(peer.id) not in _peer_ids(config, origin):
        return f"it needs peer {peer.id}"
    if match.thread not in (None, origin.thread):
        return f"it needs thread {match.thread}"
    if match.guild_id is not None and ("guild_id" not in fields or origin.space != match.guild_id):
        return f"it needs guild {match.guild_id}"
    if match.team_id is not None and ("team_id" not in fields or match.team_id not in origin.spaces):
        return f"it needs team {match.team_id}"
    if match.roles and set(match.roles).isdisjoint(origin.author.roles):
        return f"it needs role {' or '.join(match.roles)}"
    return None


def specificity(match: Match, origin: Origin) -> tuple[int, str]:
    """Rank a match that holds for `origin`, and say what it matches by."""
    peer = match.peer or Peer()
    peer_is_thread = peer.id and origin.kind == "group" and peer.id not in origin.chat_ids
    least_first = {
        "everything": True,
        "the channel": match.channel,
        "the kind of chat": peer.kind,
        "the organisation": match.team_id,
        "the guild or team": match.guild_id or (match.team_id and match.team_id == origin.space),
        "a role": match.roles,
        "the peer": peer.id,
        "the thread": match.thread or peer_is_thread,
    }
    return max((rank, what) for rank, (what, is_named) in enumerate(least_first.items()) if is_named)


def names_place(match: Match, platform: Platform) -> bool:
    """Whether a binding lets in the group messages that it matches.

    Anybody can make a group with a topic 42, so a thread counts only where its id is unique: on its platform, or
    within a named workspace. Roles count within a named server or chat.
    """
    names_thread = match.thread and (platform.threads_have_own_ids or match.team_id)
    return bool(match.peer_id or names_thread or (match.roles and match.guild_id))


def group_senders(config: Config, origin: Origin) -> tuple[str, tuple[str, ...]] | None:
    """Return the name and the value of the `groupAllowFrom` setting that applies.

    It is that of the most specific binding that has one, so a rule for one topic does not lift its group's list.
    """
    lists = [
        (specificity(each.match, origin), f"bindings[{index}]", each.group_allow_from)
        for index, each in enumerate(config.bindings)
        if each.group_allow_from is not None and not mismatch(config, each.match, origin)
    ]
    own = (specificity(Match(), origin), f"channels.{origin.channel}", config.channels[origin.channel].group_allow_from)
    _, section, senders = max(lists, key=lambda each: each[0], default=own)
    return None if senders is None else (f"{section}.groupAllowFrom", senders)


def _peer_ids(config: Config, origin: Origin) -> tuple[str, ...]:
    return (origin.author.id, origin.chat) if origin.kind == "direct" else place_ids(config, origin)
