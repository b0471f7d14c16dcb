"""Rewrites MCP blocks that are shaped for other clients into `mcpServers`, as nodes, which keep their lines."""

import re
from collections.abc import Iterator
from io import StringIO
from pathlib import Path

from dotenv import dotenv_values
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from gateway.config.document import is_null, read_text, text_of
from gateway.config.problems import ConfigError, Report
from gateway.config.reader import Data

_Entry = tuple[Node, Node]

_SECTIONS = ("mcpServers", "mcp_servers", "servers", "context_servers", "mcp")
_BESIDE_THEM = ("inputs", "$schema")
_TOKENS = ("token", "bearerToken", "bearer_token", "authToken", "authorization_token")
OTHER_SECTIONS = (*_SECTIONS[2:], *_BESIDE_THEM)
RESHAPED = ("transport", "requestInit", "command", "auth", "oauth", *_TOKENS)
"""The keys of a block that may have a shape other than its setting's."""
_NO_TOKEN = ("oauth", "oauth2", "bearer", "none", "true", "false", "null", "")
_EDITOR_VARIABLE = re.compile(r"(?<!\$)\$\{(workspaceFolder|workspaceRoot|workspaceFolderBasename|userHome|/)\}")


def with_plain_blocks(root: Node, folder: Path) -> Node:
    """The document with all of its servers under one `mcpServers`. `folder` stands for an editor's workspace."""
    sections = [entry for entry in _entries(root) if entry[0].value in _SECTIONS and _is_mapping(entry[1])]
    if not sections:
        return root
    servers = [
        (name, _filled(_mapping(block, list(_flat(block))) if _entries(block) else block, folder))
        for _, section in sections
        for name, block in _servers_in(section)
    ]
    rest = [entry for entry in root.value if entry not in sections and entry[0].value not in _BESIDE_THEM]
    name, first = sections[0]
    return _mapping(root, [*rest, (_text(name, "mcpServers"), _mapping(first, servers))])


def read_env_files(data: Data, report: Report) -> None:
    """Read each server's `envFile` into its `env`, whose own entries win."""
    for name, server in data.get("mcp_servers", {}).items():
        if path := server.get("env_file"):
            try:
                server["env"] = dotenv_values(stream=StringIO(read_text(path))) | server.get("env", {})
            except ConfigError as error:
                report.add(("mcp_servers", name, "env_file"), str(error))


def _servers_in(section: Node) -> Iterator[_Entry]:
    for name, block in _entries(section):
        if name.value == "servers" and _entries(block) and all(_entries(each) for _, each in block.value):
            yield from block.value  # `mcp: {servers: …, inputs: …}`, as in VS Code's settings
        elif not (name.value == "inputs" and isinstance(block, SequenceNode)):
            yield name, block


def _flat(block: Node) -> Iterator[_Entry]:
    for name, value in block.value:
        if name.value in ("transport", "requestInit") and isinstance(value, MappingNode):
            yield from _flat(value)
        elif name.value == "command" and isinstance(value, MappingNode):
            yield from ((_text(key, "command") if key.value == "path" else key, each) for key, each in value.value)
        elif name.value in ("auth", "oauth") and isinstance(value, MappingNode):
            yield from ((_text(key, "bearerToken"), each) for key, each in value.value if key.value in _TOKENS)
            if rest := [entry for entry in value.value if entry[0].value not in _TOKENS and not _is_switch(*entry)]:
                yield _text(name, "oauth"), _mapping(value, rest)
        elif name.value in ("auth", "oauth") and _is_word(value):
            continue  # `baton mcp login` is the only switch for OAuth
        elif name.value in ("auth", *_TOKENS):
            yield _text(name, "bearerToken"), value
        else:
            yield name, value


def _is_switch(name: Node, value: Node) -> bool:
    return name.value in ("type", "enabled") and _is_word(value)


def _is_word(node: Node) -> bool:
    return isinstance(node, ScalarNode) and node.value.lower() in _NO_TOKEN


def _filled(node: Node, folder: Path) -> Node:
    """The node with an editor's own variables filled in."""
    if isinstance(node, MappingNode):
        return _mapping(node, [(name, _filled(value, folder)) for name, value in node.value])
    if isinstance(node, SequenceNode):
        return SequenceNode(node.tag, [_filled(item, folder) for item in node.value], node.start_mark)
    values = {"workspaceFolderBasename": folder.name, "userHome": Path.home(), "/": "/"}
    text = _EDITOR_VARIABLE.sub(lambda found: str(values.get(found[1], folder)).replace("${", "$${"), text_of(node))
    return ScalarNode(node.tag, re.sub(r"(?<!\$)(?=\{env:\w+\})", "$", text), node.start_mark)  # OpenCode's has no $


def _is_mapping(node: Node) -> bool:
    return isinstance(node, MappingNode) or is_null(node)


def _entries(node: Node) -> list[_Entry]:
    return node.value if isinstance(node, MappingNode) else []


def _mapping(at: Node, entries: list[_Entry]) -> Node:
    return MappingNode("tag:yaml.org,2002:map", entries, at.start_mark)


def _text(at: Node, text: str) -> Node:
    return ScalarNode(at.tag, text, at.start_mark)
