"""Reads `/SERVER__PROMPT arguments`: which server and prompt it names, and the value of each argument."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from gateway.agent.tool import ToolError
from gateway.backends.connectors.tools import prefix_of
from gateway.config import AgentSettings, Config

if TYPE_CHECKING:
    from mcp import types

_VALUE = r"""(?:"([^"]*)"|“([^”]*)”|'([^']*)'|(\S+))(?:\s+|$)"""


def as_command(name: str) -> str:
    """A name in the characters that every platform allows in a command."""
    return re.sub(r"[^a-z0-9]", "_", name.lower())


def command_prefix(config: Config, server: str) -> str:
    return as_command(prefix_of(server, config.mcp_servers)).lstrip("_")


def server_called(config: Config, agent: AgentSettings, command: str) -> tuple[str, str] | None:
    """The agent's server that a command's name starts with, and the rest of that name."""
    typed = as_command(command)
    for server in config.servers_of(agent):
        for prefix in (command_prefix(config, server), as_command(f"{server}__").lstrip("_")):
            if prefix and typed.startswith(prefix):
                return server, command[len(prefix) :]
    return None


def find(prompts: Sequence["types.Prompt"], name: str) -> "types.Prompt | None":
    exact = (prompt for prompt in prompts if prompt.name.lower() == name)
    alike = (prompt for prompt in prompts if as_command(prompt.name) == as_command(name))
    return next(exact, None) or next(alike, None)


def usage(prompt: "types.Prompt") -> str:
    return " ".join(each.name if each.required else f"[{each.name}]" for each in prompt.arguments or ())


def arguments_for(prompt: "types.Prompt", text: str) -> tuple[dict[str, str], str]:
    """Return the prompt's arguments, and any text that is left over.

    `name=value` sets one by name. The others take a word or a quotation each, in order, and the last takes the rest.
    """
    declared, values = prompt.arguments or [], {}
    for name in (each.name for each in declared):
        if named := re.search(rf"(?<!\S){re.escape(name)}={_VALUE}", text):
            values[name], text = _unquoted(named.groups()), text[: named.start()] + text[named.end() :]
    unset, text = [each.name for each in declared if each.name not in values], text.strip()
    for name in unset:
        if word := re.match(_VALUE, text):
            takes_rest = name == unset[-1] and word.end() < len(text)
            values[name], text = (text, "") if takes_rest else (_unquoted(word.groups()), text[word.end() :])
    if missing := [each.name for each in declared if each.required and each.name not in values]:
        raise ToolError(f"That prompt needs {' and '.join(missing)}. Its arguments are `{usage(prompt)}`.")
    return values, text


def _unquoted(groups: Iterable[str | None]) -> str:
    return next(text for text in groups if text is not None)
