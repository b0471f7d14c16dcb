"""Reads a config's files, parses YAML into nodes that keep their line and exact text, and fills in `${VAR}`."""

import os
import re
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLWarning
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError

from channels.charsets import decode_strictly
from gateway.config.comments import without_comments
from gateway.config.problems import ConfigError, Problem, nearest, shortened
from gateway.util.text import plain_newlines, well_formed

MAX_BYTES = 1_000_000
MAX_DEPTH = 40
USER_FILE = "USER.md"
"""An instruction file of this name is for the owner's audience alone."""

# Braces would end an unquoted value in `[name:${ID}]`, so private-use characters stand in while parsing.
_OPEN, _CLOSE = "\U0010fffc", "\U0010fffd"
_BRACED = re.compile(r"\$\{([^{}\n]*)\}")
_VARIABLE = re.compile(r"\$\$\{|\$\{(?:(?:env:)?([A-Za-z_]\w*)(?::-([^{}]*))?\})?")
# VS Code asks for such a value, and MCP servers' READMEs write their keys so.
_INPUT = re.compile(r"(?<!\$)\$\{input:([A-Za-z_][\w.-]*)\}")
_UNBRACED = re.compile(r"\$[A-Z][A-Z0-9_]*")
# Where YAML needs a real space, text copied from a web page often has a no-break one.
_SEPARATING_SPACE = re.compile(r"(?m)(?:^|(?<=[-:,]))[ \xa0]+")

_ADVICE = {
    "'\\t'": "use spaces, not tabs",
    "'`'": "remove the ``` lines of a pasted code block, or put the value in quotes",
    "alias": 'a value that starts with * needs quotes, as in "*"',
    "mapping values": "check the indentation, and quote a value that contains ': '",
    "escape": "write a path with backslashes in single quotes",
    "cannot start any token": "put the value in quotes",
    "block": "check the indentation",
}


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise ConfigError(Problem(path, None, "the file is over the limit of 1 MB"))
        text = decode_strictly(raw)
    except OSError as error:
        raise ConfigError(Problem(path, None, f"can't be read: {error.strerror}")) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(Problem(path, line, "this is not UTF-8 or UTF-16 text; save the file as UTF-8")) from None
    return plain_newlines(text)


def instruction_files(paths: Iterable[Path]) -> list[Path]:
    """The files that `instructionsFile` names. A folder stands for its Markdown files, in the order of their names."""
    files = []
    for path in paths:
        found = [each for each in sorted(path.glob("[!.]*.[mM][dD]")) if each.is_file()]
        if not found and os.path.isdir(path):
            raise ConfigError(Problem(path, None, "this folder holds no .md file"))
        files += found or [path]
    return list(dict.fromkeys(files))


def parse(path: Path) -> Node | None:
    text = _BRACED.sub(rf"${_OPEN}\1{_CLOSE}", without_comments(read_text(path)))
    text = _SEPARATING_SPACE.sub(lambda spaces: " " * len(spaces[0]), text)
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    try:
        with warnings.catch_warnings(action="ignore", category=YAMLWarning):
            documents: list[Node] = [node for node in yaml.compose_all(text) if not is_null(node)]
    except MarkedYAMLError as error:
        raise ConfigError(_syntax_problem(path, error)) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ConfigError(Problem(path, line, f"remove the control character U+{error.character:04X}")) from None
    except (ValueError, OverflowError, AssertionError):  # how ruamel meets "\UFFFFFFFF" and "%YAML 1.9"
        raise ConfigError(Problem(path, None, "not valid YAML: an impossible escape or %YAML version")) from None
    if len(documents) > 1:
        raise ConfigError(Problem(path, line_of(documents[1]), "a second document starts here; remove the '---'"))
    if documents:
        _measure(path, documents[0], 0, {})
    return documents[0] if documents else None


def _syntax_problem(path: Path, error: MarkedYAMLError) -> Problem:
    # Not str(error): that quotes the line, which may hold a token.
    message = ", ".join(filter(None, [error.context, error.problem]))
    message = re.sub(r"(alias|handle) '.*", r"\1", message)
    if "depth" in message:
        message = f"nested more than {MAX_DEPTH} levels deep"
    mark = error.problem_mark or error.context_mark
    if error.context_mark and error.context_mark.line != mark.line:
        message += f" (it starts on line {error.context_mark.line + 1})"
    advice = next((f"; {advice}" for sign, advice in _ADVICE.items() if sign in message), "")
    return Problem(path, mark.line + 1, f"not valid YAML: {message}{advice}")


def _measure(path: Path, node: Node, depth: int, known: dict[int, tuple[int, int]]) -> tuple[int, int]:
    """Return a node's size and height as if its aliases were expanded, and refuse one that is over the limits."""
    if id(node) not in known and depth <= MAX_DEPTH:
        if isinstance(node, ScalarNode):
            return len(node.value) + 1, 0
        children = [each for pair in node.value for each in pair] if isinstance(node, MappingNode) else node.value
        parts = [_measure(path, child, depth + 1, known) for child in children]
        known[id(node)] = 1 + sum(size for size, _ in parts), 1 + max((height for _, height in parts), default=0)
    size, height = known.get(id(node), (0, 0))
    if depth + height > MAX_DEPTH:
        raise ConfigError(Problem(path, line_of(node), f"an alias contains itself or nests over {MAX_DEPTH} deep"))
    if size > MAX_BYTES:
        raise ConfigError(Problem(path, line_of(node), "with its aliases expanded, this is over the limit of 1 MB"))
    return size, height


def line_of(node: Node) -> int:
    return int(node.start_mark.line) + 1


def is_null(node: Node) -> bool:
    return isinstance(node, ScalarNode) and node.tag == "tag:yaml.org,2002:null"


def text_of(node: Node) -> str:
    text: str = node.value.replace(_OPEN, "{").replace(_CLOSE, "}")
    return well_formed(text)  # It also joins the two escapes that JSON writes for an emoji.


def substitute(text: str, env: Mapping[str, str]) -> tuple[str, list[str]]:
    """Return the text with its variables filled in, and an error for each that could not be."""
    if _UNBRACED.fullmatch(text):
        return text, ["a variable needs braces, as in ${NAME}"]
    text = _INPUT.sub(lambda found: "${" + re.sub(r"\W", "_", found[1].upper()) + "}", text)
    if sum(len(env.get(name, "")) for name, _ in _VARIABLE.findall(text)) > MAX_BYTES:
        return "", ["with its variables filled in, this is over the limit of 1 MB"]
    errors = []

    def fill(found: re.Match[str]) -> str:
        name, default = found.groups()
        if found[0] == "$${":
            return "${"
        if name is None:
            errors.append("write a variable as ${NAME} or ${NAME:-default}, or $${ for the characters themselves")
        elif default is not None:
            return env.get(name) or default
        elif name not in env:
            close = nearest(name, env, cutoff=0.8)
            advice = f"did you mean {close}?" if close else "add it to .env, or give a default: ${NAME:-default}"
            errors.append(f"the variable {name if name.isupper() else shortened(name)} is not set; {advice}")
        return env.get(name, "")

    return _VARIABLE.sub(fill, text), errors
