"""Checks that involve several settings. They read the unvalidated data, so that one run finds every error."""

from collections.abc import Iterable, Iterator

from gateway.config import platforms
from gateway.config.chats import EVERYBODY, ChannelSettings, Match, channel_settings
from gateway.config.closed_bindings import closed_binding_warnings
from gateway.config.ids import checked_id
from gateway.config.problems import Key, nearest, quoted, unknown
from gateway.config.reader import Data
from gateway.config.values import API, TERMINAL

Problems = Iterator[tuple[Key, str]]

SHARED_WITH_DEFAULTS = ("sandbox", "compaction")
"""Sections that mean the same at the top of the file as in agents.defaults."""

_TRUE = ("true", "yes", "on", "1", "t", "y")
_SENDER_LISTS = ("allow_from", "block_from", "group_allow_from")
_ID_FIELDS = (*_SENDER_LISTS, "groups", "allow_bots", "id", "chat", "thread", *platforms.MATCH_FIELDS)


def find_conflicts(data: Data) -> Problems:
    yield from _channels(data.get("channels", {}))
    yield from _agents(data["agents"]["list"])
    yield from _bindings(data)
    yield from _ids(data)
    yield from _agent_references(data)
    yield from _models((), data, data.get("models", {}))
    yield from _deliveries(data)
    for section, what in (("worlds", "world"), ("cron", "job"), ("hooks", "hook")):
        items = enumerate(data.get(section, ()))
        yield from _duplicates(what, (((section, index, "id"), each["id"]) for index, each in items if "id" in each))
    for key, agent in agent_sections(data):
        yield from _models(key, agent, data.get("models", {}))
        servers = data.get("mcp_servers", {})
        for at, name in enumerate(agent.get("mcp", ())):
            if name not in servers:
                yield (*key, "mcp", at), unknown("MCP server", name, servers)
        if agent.get("instructions") and agent.get("instructions_file"):
            yield (*key, "instructions_file"), "give instructions or instructionsFile, not both"


def find_warnings(data: Data) -> Problems:
    """Yield what is allowed but probably not meant. The data must be valid."""
    if data.get("hooks") and data.get("web", {}).get("enabled", "true").lower() not in _TRUE:
        yield ("web", "enabled"), "this is off, so the hooks are not served"
    channels = {name: channel_settings(channel) for name, channel in data.get("channels", {}).items()}
    for name, channel in channels.items():
        missing = [field for field in channel.tokens() if not getattr(channel, field)]
        if 0 < len(missing) < (count := len(channel.tokens())):
            needs = f"{channel.platform.title} needs {'both' if count == 2 else 'all its'} tokens"
            yield ("channels", name, missing[0]), f"this is empty, so the channel is off; {needs}"
    yield from closed_binding_warnings(
        channels, [Match(**binding.get("match", {})) for binding in data.get("bindings", ())]
    )


def agent_sections(data: Data) -> list[tuple[Key, Data]]:
    listed = [(("agents", "list", index), agent) for index, agent in enumerate(data["agents"]["list"])]
    return [(("agents", "defaults"), data["agents"]["defaults"]), *listed]


def _duplicates(what: str, names: Iterable[tuple[Key, str]]) -> Problems:
    seen: dict[str, str] = {}
    for key, name in names:
        if name.casefold() in seen:
            yield key, f"duplicate {what}: there is already a {quoted(seen[name.casefold()])}"
        seen.setdefault(name.casefold(), name)


def _channels(channels: Data) -> Problems:
    yield from _duplicates("channel", ((("channels", name), name) for name in channels))
    users: dict[tuple[str, str | None], str] = {}
    for name, channel in channels.items():
        for field in filter(channel.get, platforms.get(channel["type"].lower()).settings.tokens()):
            if (first := users.setdefault((channel[field], channel.get("api_url")), name)) != name:
                yield ("channels", name, field), f"channel {quoted(first)} has the same token; each needs its own bot"


def _agents(agents: list[Data]) -> Problems:
    ids = [(("agents", "list", index, "id"), agent["id"]) for index, agent in enumerate(agents) if "id" in agent]
    yield from _duplicates("agent", ids)
    yield from ((key, "'auto' stands for a choice among agents; use another id") for key, id in ids if id == "auto")
    chosen = [i for i, agent in enumerate(agents) if agent.get("default", "").lower() in _TRUE]
    for index in chosen[1:]:
        yield ("agents", "list", index, "default"), f"only one agent can be the default, and list[{chosen[0]}] is"


def _agent_references(data: Data) -> Problems:
    agents = dict.fromkeys(agent["id"] for agent in data["agents"]["list"] if "id" in agent)
    named: list[tuple[Key, str]] = []
    for section in ("bindings", "worlds", "cron", "hooks"):
        for index, item in enumerate(data.get(section, ())):
            named += [((section, index, "agent_id"), item["agent_id"])] if item.get("agent_id") else []
            named += [((section, index, "members", at), name) for at, name in enumerate(item.get("members", ()))]
    for key, agent in agent_sections(data):
        for field in ("allow_agents", "grant"):
            for at, name in enumerate(agent.get("subagents", {}).get(field, ())):
                if (field, name) != ("allow_agents", "*"):
                    named.append(((*key, "subagents", field, at), name))
    yield from ((key, unknown("agent", name, agents)) for key, name in named if name not in agents)


def _deliveries(data: Data) -> Problems:
    channels = [*data.get("channels", {}), TERMINAL]
    for section in ("cron", "hooks"):
        for index, item in enumerate(data.get(section, ())):
            if (channel := (item.get("deliver") or {}).get("channel", TERMINAL)) not in channels:
                yield (section, index, "deliver", "channel"), unknown("channel", channel, channels)


def _bindings(data: Data) -> Problems:
    types = {name: each["type"].lower() for name, each in data.get("channels", {}).items()} | {TERMINAL: TERMINAL}
    for index, binding in enumerate(data.get("bindings", ())):
        match, key = binding.get("match", {}), ("bindings", index, "match")
        channel = match.get("channel")
        if channel == API:
            if any(value for field, value in match.items() if field != "channel"):
                yield key, "a caller of the API has no chat, so a match for it takes nothing beside the channel"
            continue
        if channel is not None and channel not in types:
            yield (*key, "channel"), unknown("channel", channel, types)
        if asked := [field for field in platforms.MATCH_FIELDS if match.get(field)]:
            possible = [platforms.get(types[channel])] if channel in types else platforms.having(asked[0])
            lacking = ([field for field in asked if field not in each.match_fields] for each in possible)
            for field in min(lacking, key=len, default=()):
                names = " or ".join(each.name for each in platforms.having(field))
                yield (*key, field), f"only {names} has this, so the binding could never match"


def _ids(data: Data) -> Problems:
    """Check each id against its channel's platform. A binding without a channel may mean any of them."""
    channels = data.get("channels", {})
    for key, section, channel in _sections_with_ids(data):
        on = [platforms.get(each["type"].lower()) for name, each in channels.items() if channel in (None, name)]
        for field in filter(section.get, _ID_FIELDS):
            is_list = isinstance(section[field], list)
            for at, id in enumerate(section[field] if is_list else [section[field]]):
                try:
                    if id != EVERYBODY:
                        checked_id(id.removeprefix("team:" * (field in _SENDER_LISTS)), on, is_thread=field == "thread")
                except ValueError as error:
                    yield (*key, field, at) if is_list else (*key, field), str(error)


def _sections_with_ids(data: Data) -> Iterator[tuple[Key, Data, str | None]]:
    """Yield each section that may hold ids, with its key and its channel's name."""
    for name, channel in data.get("channels", {}).items():
        yield ("channels", name), {field: channel.get(field) for field in ChannelSettings.model_fields}, name
    for index, binding in enumerate(data.get("bindings", ())):
        match, key = binding.get("match", {}), ("bindings", index)
        for subkey, section in (((), binding), (("match",), match), (("match", "peer"), match.get("peer") or {})):
            yield (*key, *subkey), section, match.get("channel")
    for name in ("cron", "hooks"):
        for index, item in enumerate(data.get(name, ())):
            if deliver := item.get("deliver"):
                yield (name, index, "deliver"), deliver, deliver.get("channel")


def _models(key: Key, agent: Data, aliases: Data) -> Problems:
    names: list[tuple[Key, str]] = [((*key, "model"), agent["model"])] if "model" in agent else []
    names += [((*key, "fallbacks", index), name) for index, name in enumerate(agent.get("fallbacks", ()))]
    if summariser := agent.get("compaction", {}).get("model"):
        names.append(((*key, "compaction", "model"), summariser))
    for place, name in names:
        if name not in aliases and "/" not in name and (close := nearest(name, aliases, cutoff=0.75)):
            advice = f"did you mean '{close}'? If not, put its provider first, as in openai/<name>"
            yield place, f"unknown model {quoted(name)}; {advice}"
