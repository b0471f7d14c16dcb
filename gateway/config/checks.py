"""Checks that involve several settings. They read the unvalidated data, so that one run finds every error."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from gateway.config import platforms
from gateway.config.chats import EVERYBODY, ChannelSettings, Match, channel_settings
from gateway.config.ids import checked_id
from gateway.config.problems import Key, nearest, quoted, unknown
from gateway.config.reader import Data
from gateway.config.services import LOCAL
from gateway.config.values import API, TERMINAL

Problems = Iterator[tuple[Key, str]]

SHARED_WITH_DEFAULTS = ("sandbox", "compaction")
"""Sections that mean the same at the top of the file as in agents.defaults."""

_TRUE = ("true", "yes", "on", "1", "t", "y")
_NOT_FOR_CODING_AGENTS = ("model", "fallbacks", "thinking", "compaction", "mcp", "skills", "subagents")
_SENDER_LISTS = ("allow_from", "block_from", "group_allow_from")
_ID_FIELDS = (*_SENDER_LISTS, "groups", "allow_bots", "id", "chat", "thread", *platforms.MATCH_FIELDS)


def find_conflicts(data: Data) -> Problems:
    yield from _channels(data.get("channels", {}))
    yield from _agents(data["agents"]["list"])
    yield from _coding_agents(data)
    yield from _bindings(data)
    yield from _ids(data)
    yield from _agent_references(data)
    yield from _models((), data, data.get("models", {}))
    yield from _deliveries(data)
    yield from _embeddings(data.get("memory", {}), data.get("models", {}))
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
    yield from _idle_tree_settings(agent_sections(data))
    for key, agent in agent_sections(data):
        for field in filter(agent.get, _NOT_FOR_CODING_AGENTS) if _is_coding_agent(agent) else ():
            yield (*key, field), "this does nothing with `runtime: acp`; use the coding agent's own settings"
    matches = [Match(**binding.get("match", {})) for binding in data.get("bindings", ())]
    for index, match in enumerate(matches):
        if match.channel is not None and match.channel not in (*channels, TERMINAL, API):
            what = unknown("channel", match.channel, [*channels, TERMINAL])
            yield (
                ("bindings", index, "match", "channel"),
                f"this binding matches nothing until its channel is set up: {what}",
            )
    yield from _closed_bindings(channels, matches)


def _idle_tree_settings(agents: list[tuple[Key, Data]]) -> Problems:
    with_trees = [key for key, agent in agents if agent.get("checkout", "").lower() == "worktree"]
    if not any(agent.get("workspace") for _, agent in agents):
        yield from (((*key, "checkout"), "this does nothing without a workspace") for key in with_trees)
    for key, agent in agents:
        if agent.get("test_command") and not with_trees:
            yield (*key, "test_command"), "this is run only with `checkout: worktree`"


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
    users: dict[tuple[str | None, ...], str] = {}
    for name, channel in channels.items():
        settings = platforms.get(channel["type"].lower()).settings
        account = [channel.get(field) for field in ("api_url", *settings.asked())]
        for field in filter(channel.get, settings.tokens()):
            if (first := users.setdefault((channel[field], *account), name)) != name:
                yield ("channels", name, field), f"channel {quoted(first)} has the same token; each needs its own bot"


def _agents(agents: list[Data]) -> Problems:
    ids = [(("agents", "list", index, "id"), agent["id"]) for index, agent in enumerate(agents) if "id" in agent]
    yield from _duplicates("agent", ids)
    yield from ((key, "'auto' stands for a choice among agents; use another id") for key, id in ids if id == "auto")
    chosen = [i for i, agent in enumerate(agents) if agent.get("default", "").lower() in _TRUE]
    for index in chosen[1:]:
        yield ("agents", "list", index, "default"), f"only one agent can be the default, and list[{chosen[0]}] is"


def _is_coding_agent(agent: Data) -> bool:
    return bool(agent.get("runtime", "").lower() == "acp")


def _coding_agents(data: Data) -> Problems:
    agents = data["agents"]["list"]
    default = next((agent for agent in agents if agent.get("default", "").lower() in _TRUE), agents[0])
    for key, agent in agent_sections(data)[1:]:
        if not _is_coding_agent(agent):
            given = filter(agent.get, ("command", "args", "priced_as"))
            yield from (((*key, field), "this is used only with `runtime: acp`") for field in given)
        elif not agent.get("command", "").strip():
            yield (*key, "runtime"), "a coding agent needs a command, as in `command: opencode` with `args: [acp]`"
        elif agent is default:
            yield (*key, "runtime"), "a coding agent can't be the default; list an agent before it that spawns it"
    names = {agent.get("id") for agent in agents if _is_coding_agent(agent)}
    for section in ("bindings", "worlds", "cron", "hooks"):
        for index, item in enumerate(data.get(section, ())):
            if (name := item.get("agent_id")) and name in names:
                yield (section, index, "agent_id"), f"{quoted(name)} is a coding agent, and can only be spawned"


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
        if channel == "":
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
    if priced_as := agent.get("priced_as"):
        names.append(((*key, "priced_as"), priced_as))
    if summariser := agent.get("compaction", {}).get("model"):
        names.append(((*key, "compaction", "model"), summariser))
    for place, name in names:
        if name not in aliases and "/" not in name and (close := nearest(name, aliases, cutoff=0.75)):
            advice = f"did you mean '{close}'? If not, put its provider first, as in openai/<name>"
            yield place, f"unknown model {quoted(name)}; {advice}"


def _embeddings(memory: Data, aliases: Data) -> Problems:
    if (name := memory.get("embeddings")) and name not in (LOCAL, *aliases) and "/" not in name:
        yield ("memory", "embeddings"), unknown("embedding model", name, [LOCAL, *aliases])
    elif memory.get("local_model") and name != LOCAL:
        yield ("memory", "local_model"), f"this is used only with `embeddings: {LOCAL}`"


def _closed_bindings(channels: Mapping[str, ChannelSettings], matches: Sequence[Match]) -> Problems:
    """Warn of bindings that let in less than they seem to, and suggest the `groups` line that lets in the rest."""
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
