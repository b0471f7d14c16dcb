"""Turns YAML nodes into plain data in the schema's shape, with snake_case keys.

The schema says what a value is, not YAML: everything stays text until pydantic reads it, so `007` and `no` survive.
"""

from collections.abc import Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel, JsonValue
from pydantic.alias_generators import to_camel, to_snake
from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from gateway.config import platforms
from gateway.config.chats import ChannelSettings, settings_model
from gateway.config.document import is_null, line_of, substitute, text_of
from gateway.config.problems import Key, Report, quoted, unknown

Data = dict[str, Any]

_YAML_TAG = "tag:yaml.org,2002:"


def bare_type(annotation: Any) -> Any:
    """The type without its validators and its `| None`."""
    if annotation is not JsonValue and get_origin(annotation) in (Annotated, Union, UnionType):
        return bare_type(get_args(annotation)[0])
    return annotation


def is_section(kind: Any) -> bool:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel)


class SettingsReader:
    """Reads YAML nodes as settings. A value of the wrong shape is reported and left out, so checks never see it."""

    def __init__(self, report: Report, env: Mapping[str, str]) -> None:
        self._report = report
        self._env = env
        self.named_paths: dict[Key, Path] = {}
        """Each path setting as it was written, with symlinks not resolved."""
        self.warnings: list[tuple[Key, str]] = []

    def section(self, node: Node, model: type[BaseModel], key: Key) -> Data:
        spellings = {form: name for name in model.model_fields for form in (name, to_camel(name))}
        data: Data = {}
        entries, ignored = self._entries(node, key, spellings), getattr(model, "ignored", {})
        for spelling, name in getattr(model, "synonyms", {}).items():
            if spelling in entries:
                entries.setdefault(name, entries.pop(spelling))
        for name, (name_node, value_node) in entries.items():
            if name in model.model_fields:
                self._report.lines[*key, name] = line_of(name_node)
                self._set(data, model, name, value_node, (*key, name))
            elif name in ignored:
                if ignored[name] and value_node.value not in ([], "", "false"):
                    self._report.lines[*key, name] = line_of(name_node)
                    self.warnings.append(((*key, name), f"this is ignored: {ignored[name]}"))
            elif issubclass(model, ChannelSettings) and _is_for_another_platform(model, to_snake(name)):
                if self._value(value_node, str, key) and model.tokens() and model.model_config["extra"] == "forbid":
                    takes = f"a {model.platform.name} channel takes {' and '.join(map(to_camel, model.tokens()))}"
                    self._report.reject((*key, to_snake(name)), takes, line_of(name_node))
            else:
                message = unknown("setting", name, map(to_camel, model.model_fields))
                self._report.add(key, message, line_of(name_node))
        return data

    def _channel(self, node: Node, key: Key) -> Data:
        """Read a channel's section. Its type decides which settings it has, so a silent first pass finds that."""
        written = SettingsReader(Report(self._report.path), self._env).section(node, ChannelSettings, key).get("type")
        return self.section(node, settings_model(platforms.get(str(written or key[-1]).lower())), key)

    def _set(self, data: Data, model: type[BaseModel], name: str, node: Node, key: Key) -> None:
        annotation, keep_empty = model.model_fields[name].annotation, name in getattr(model, "kept_when_empty", ())
        kind = bare_type(annotation)
        # A setting that is a list or a switch takes a single value as it is.
        is_list = get_origin(kind) in (tuple, list) and (
            bool not in get_args(annotation) or isinstance(node, SequenceNode)
        )
        value: Any
        if is_null(node):
            if not node.value and name in getattr(model, "never_blank", ()):
                self._report.reject(key, "this is blank (a # starts a comment); give it a value or remove it")
            value = [] if is_list and keep_empty else None
        elif is_list:
            value = self._list(node, bare_type(get_args(kind)[0]), key, keep_empty)
        else:
            value = self._value(node, kind, key)
            value = None if value == "" and not keep_empty else value
        if value is not None or NoneType in get_args(annotation):
            data[name] = value

    def _value(self, node: Node, kind: Any, key: Key) -> Any:
        if kind is JsonValue:
            return self._untyped(node, key)
        if kind is ChannelSettings:
            return self._channel(node, key)
        if is_section(kind):
            return self.section(node, kind, key)
        if get_origin(kind) is dict:
            return self._named(node, bare_type(get_args(kind)[1]), key)
        if isinstance(node, SequenceNode):
            self._report.reject(key, "expected one value, not a list")
        elif isinstance(node, MappingNode):
            self._report.reject(key, "expected one value; remove the space after its colon, or put it in quotes")
        elif not is_null(node):
            text = self._text(node, key).strip()
            return self._path(text, key) if kind is Path and text else text
        return None

    def _list(self, node: Node, kind: Any, key: Key, keep_empty: bool) -> list[Any] | None:
        values: list[Any] = []
        for item in node.value if isinstance(node, SequenceNode) else [node]:
            if is_null(item):
                continue
            place = (*key, len(values))
            self._report.lines[place] = line_of(item)
            value = self._value(item, kind, place)
            is_empty_argument = key[-1] == "args" and item.value == ""  # as in --password ""
            if value != "" or keep_empty or is_empty_argument or self._report.is_faulty(place):
                values.append("" if value is None else value)
        # An empty variable is "not set", where [] is a choice.
        return values if values or isinstance(node, SequenceNode) else None

    def _named(self, node: Node, kind: Any, key: Key) -> Data:
        data = {}
        for name, (name_node, value_node) in self._entries(node, key, {}).items():
            self._report.lines[*key, name] = line_of(name_node)
            data[name] = self._value(value_node, kind, (*key, name))
        return data

    def _untyped(self, node: Node, key: Key) -> Any:
        """Read a value that the schema says nothing about, so YAML decides what is a number."""
        if isinstance(node, MappingNode):
            return self._named(node, JsonValue, key)
        if isinstance(node, SequenceNode):
            return [self._untyped(item, (*key, index)) for index, item in enumerate(node.value)]
        if str(node.tag).removeprefix(_YAML_TAG) in ("null", "bool", "int", "float"):
            try:
                return YAML(typ="safe", pure=True).constructor.construct_object(node)
            except (ValueError, LookupError):
                self._report.reject(key, "this is not a valid number or boolean; put it in quotes if it is text")
        return self._text(node, key)

    def _text(self, node: Node, key: Key) -> str:
        if not str(node.tag).startswith(_YAML_TAG):
            self._report.reject(key, "YAML tags are not supported; put a value that starts with ! in quotes")
        text, messages = substitute(text_of(node), self._env)
        for message in messages:
            self._report.reject(key, message)
        return text

    def _path(self, text: str, key: Key) -> Path | None:
        try:
            named = self._report.path.parent / Path(text).expanduser()
            self.named_paths[key] = named
            return named.resolve()
        except (OSError, RuntimeError, ValueError):
            self._report.reject(key, "this is not a usable path")
            return None

    def _entries(self, node: Node, key: Key, spellings: Mapping[str, str]) -> dict[str, tuple[Node, Node]]:
        """Return a mapping's entries. Its own override those that `<<` merges in."""
        if not isinstance(node, MappingNode):
            if node.value and not is_null(node):
                self._report.reject(
                    key, f"expected 'name: value' settings here{_not_a_mapping(node, spellings)}", line_of(node)
                )
            return {}
        own: dict[str, tuple[Node, Node]] = {}
        merged: dict[str, tuple[Node, Node]] = {}
        for name_node, value_node in node.value:
            if not isinstance(name_node, ScalarNode):
                self._report.add(key, "a setting's name must be plain text", line_of(name_node))
            elif name_node.tag == f"{_YAML_TAG}merge":
                for source in value_node.value if isinstance(value_node, SequenceNode) else [value_node]:
                    merged = self._entries(source, key, spellings) | merged
            elif (name := spellings.get(text_of(name_node), text_of(name_node))) in own:
                message = f"duplicate {quoted(text_of(name_node))}; it is already on line {line_of(own[name][0])}"
                self._report.add(key, message, line_of(name_node))
            else:
                own[name] = name_node, value_node
        return merged | own


def _is_for_another_platform(model: type[ChannelSettings], name: str) -> bool:
    """Whether `name` is another platform's token, which is allowed if it is empty.

    A plug-in that can't be imported may have any setting, so there every name counts.
    """
    is_broken = model.model_config["extra"] == "ignore"
    return is_broken or any(name in each.settings.tokens() for each in platforms.built_in())


def _not_a_mapping(node: Node, spellings: Mapping[str, str]) -> str:
    """Describe what is wrong with a node that should be a mapping. It is not quoted, as it may be a token."""
    if isinstance(node, SequenceNode):
        return ", not a list" + ("; put the list under 'list:'" if "list" in spellings else "")
    return "; put a space after the colon" if node.value.partition(":")[0] in spellings and ":" in node.value else ""
