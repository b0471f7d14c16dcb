"""Words where a session is, who reads it, and how to use the tools that it has."""

from collections.abc import Collection, Sequence
from urllib.parse import unquote

from channels.types import DIRECT_TOPIC
from gateway.agent.models.entries import Message, UserMessage
from gateway.config import Config, platforms
from gateway.routing import platform_of
from gateway.sessions.runs.run_context import RunContext
from gateway.store.pins import group_key
from gateway.store.tables import CHAT_KINDS, InboxRow

_GUIDANCE = {
    "memory_write": "Save a lasting fact with memory_write once you learn it. If it contradicts one, give replaces.",
    "memory_search": "Try memory_search before you say that you don't know something from the past.",
    "cron": "You can't wait or act later by yourself: for a reminder or anything recurring, add a job with cron.",
    "sessions_spawn": "Spawn a child for work of over 2,000 tokens, or that needs isolation. Tell it all it needs.",
    "send_file": "People see a file only if you send_file it.",
}
_PROPOSING = (
    "To change your own behaviour for good, write or edit SOUL.md. To save a skill, write skills/NAME/SKILL.md, with "
    "a description in its front matter. The owner is shown the change, and decides."
)
_ARRIVED = "[Written on "


def describe(caller: RunContext, tools: Collection[str]) -> str:
    """The same for every sender in a session, so that they share the provider's cache."""
    lines = [_place(caller), *(text for tool, text in _GUIDANCE.items() if tool in tools)]
    may_propose = (caller.run.in_group or caller.folders.proposes_in) and not caller.folders.repository
    if (
        "write" in tools
        and caller.session.kind in CHAT_KINDS
        and may_propose
        and caller.folders.workspace_access == "rw"
    ):
        lines.append(_PROPOSING)
    return "\n".join(filter(None, lines))


def _place(caller: RunContext) -> str:
    """Read from the audience, since a run that another session started has that one's address."""
    session, config = caller.session, caller.config
    kind, channel, chat, *_ = (*session.audience.split(":"), "", "")
    where = f"on {_title(config, channel)} ({channel}:{unquote(chat)})"
    if kind == "owner":
        titles = dict.fromkeys(_title(config, name) for name, each in config.channels.items() if each.enabled)
        place = f"the owner's private chat, on {' or '.join([*titles, 'the terminal'])}"
    elif kind == "direct" or f":thread:{DIRECT_TOPIC}" in session.audience:
        place = f"a private chat with one person, who is not your owner, {where}"
    elif kind == "group":
        thread = "a thread of " if group_key(session.key) != session.key else ""
        place = f"{thread}a group chat {where}, where several people write and all of them read your replies"
    else:
        return "You are called by a program, not in a chat." if session.kind != "subagent" else ""
    return f"{'This is' if session.kind in CHAT_KINDS else 'This work is for'} {place}."


def new_platform(config: Config, row: InboxRow, view: Sequence[Message]) -> list[str]:
    """Name a message's platform if it is not the last one's. The owner's one session spans them all."""
    line = f"{_ARRIVED}{_title(config, row.channel)}]"
    lines = (each for one in reversed(view) if isinstance(one, UserMessage) for each in one.preface.split("\n"))
    return [] if next((each for each in lines if each.startswith(_ARRIVED)), "") == line else [line]


def _title(config: Config, channel: str) -> str:
    name = platform_of(config, channel)
    return platforms.get(name).title or name
