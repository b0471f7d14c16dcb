"""Chooses a message's agent, session and audience."""

from dataclasses import dataclass
from typing import Literal, TypeVar

from channels.types import DIRECT_TOPIC
from gateway.config import WEB, Binding, ChannelSettings, Config, platforms
from gateway.routing.bindings import winner
from gateway.routing.origin import Origin, Role, platform_of

SessionKind = Literal["main", "direct", "group"]
T = TypeVar("T")

# The terminal has no section in the file, so it gets the defaults, which are the same on every platform.
_DEFAULTS = ChannelSettings.model_construct(type="")


@dataclass(frozen=True)
class Route:
    agent_id: str
    session_key: str
    session_kind: SessionKind
    audience: str
    require_mention: bool
    follow_threads: bool
    allow_bots: tuple[str, ...]
    streaming: bool


def route(config: Config, origin: Origin, role: Role) -> Route:
    index = winner(config, origin)
    binding = Binding(agent_id=config.default_agent.id) if index is None else config.bindings[index]
    if origin.channel == WEB and origin.chat in config.agent_by_id:  # the dashboard has a chat with each agent
        binding = Binding(agent_id=origin.chat)
    channel = config.channels.get(origin.channel, _DEFAULTS)
    kind, place, audience = _session(config, origin, role)
    return Route(
        agent_id=binding.agent_id,
        session_key=f"agent:{binding.agent_id}:{place}",
        session_kind=kind,
        audience=audience,
        require_mention=_overridden(channel.require_mention, binding.require_mention),
        follow_threads=_overridden(channel.follow_threads, binding.follow_threads),
        allow_bots=_overridden(channel.allow_bots, binding.allow_bots),
        streaming=_overridden(channel.streaming, binding.streaming),
    )


def _overridden(value: T, override: T | None) -> T:
    return value if override is None else override


def _session(config: Config, origin: Origin, role: Role) -> tuple[SessionKind, str, str]:
    """The session's kind, its key after the agent's id, and its audience."""
    platform = platforms.get(platform_of(config, origin.channel))
    thread = f":{platform.thread_word}:{escaped(origin.thread)}" if origin.thread else ""
    if origin.kind == "direct":
        thread = thread if platform.direct_threads_are_apart or origin.private_thread else ""
        user, main = escaped(origin.author.id), config.session.main_key
        place = f"{origin.channel}:direct:{user}{thread}"
        if role == "owner":  # never under a guest's key, which the same account may have had before
            return "main", f"{main}:{place}" if thread else main, "owner"
        return "direct", place, f"direct:{origin.channel}:{user}"
    chat = escaped(origin.chat_ids[0])
    audience = f"group:{origin.channel}:{chat}"
    if origin.thread and (origin.private_thread or origin.thread.startswith(DIRECT_TOPIC)):
        audience += f":thread:{escaped(origin.thread)}"
    return "group", f"{origin.channel}:group:{chat}{thread}", audience


def escaped(id: str) -> str:
    """Escape an id for a session key, so that a colon in it can't pass for a separator."""
    return id.replace("%", "%25").replace(":", "%3A")
