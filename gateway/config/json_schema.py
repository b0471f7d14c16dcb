"""Builds a JSON Schema of agents.yaml. Pydantic's own would describe the loaded values, not what may be written."""

import inspect
import re
from collections.abc import Iterable, Iterator
from copy import copy
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, JsonValue
from pydantic.alias_generators import to_camel
from pydantic.fields import FieldInfo

from gateway.config import mcp_blocks, platforms
from gateway.config.chats import ChannelSettings
from gateway.config.reader import bare_type, is_section
from gateway.config.schema import Settings

Schema = dict[str, Any]

_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_NUMBERS = {int: r"[-+]?[0-9_]+(\.0*)?", float: r"[-+]?[0-9_.]+([eE][-+]?[0-9]+)?"}
_BOOLEANS = ("true", "false", "yes", "no", "on", "off", "t", "f", "y", "n", "1", "0")
_MAPPING = {"type": ["object", "null", "string"], "maxLength": 0}


def json_schema() -> Schema:
    sections: Schema = {}
    top = _section(Settings, sections)
    top["properties"] |= {name: {"doNotSuggest": True} for name in mcp_blocks.OTHER_SECTIONS}
    server = sections["McpServer"]["properties"]
    for name in mcp_blocks.RESHAPED:
        own = server.get(name, {"doNotSuggest": True})
        server[name] = {"anyOf": [own, {}], **{key: own[key] for key in ("description", "doNotSuggest") if key in own}}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "agents.yaml",
        **top,
        "definitions": sections,
    }


def documented_fields(model: type[BaseModel]) -> dict[str, FieldInfo]:
    """Return a section's fields as the manual shows them. A channel has the settings of every installed platform."""
    fields = {name: copy(field) for name, field in model.model_fields.items()}
    if model is ChannelSettings:
        installed = platforms.installed()
        fields["type"].annotation = Literal[tuple(each.name for each in installed)]  # type: ignore[assignment]
        own: dict[str, FieldInfo] = {}
        for platform in installed:
            for name, field in platform.settings.model_fields.items():
                if name not in fields and name not in own:
                    users = platforms.titles(each for each in installed if name in each.settings.model_fields)
                    own[name] = copy(field)
                    own[name].description = f"{field.description or ''} For {users}.".strip()
                    own[name].default = None if field.is_required() else field.default
        fields = {"type": fields["type"]} | own | fields
    for field in fields.values():
        field.description = platforms.fill_in(field.description or "")
    return fields


def _section(model: type[BaseModel], sections: Schema) -> Schema:
    properties: Schema = {"<<": {"doNotSuggest": True}}
    required = []
    for name, field in documented_fields(model).items():
        value = _value(field.annotation, field, sections)
        properties[name] = value | {"doNotSuggest": True}
        properties[to_camel(name)] = value | {"description": field.description}
        if isinstance(field.default, bool | int | float | str) and name != "model":  # its default depends on the keys
            properties[to_camel(name)]["default"] = field.default
        if field.is_required() and name != "type":
            required.append({"anyOf": [{"required": [key]} for key in dict.fromkeys([to_camel(name), name, "<<"])]})
    for spelling, name in getattr(model, "synonyms", {}).items():
        properties[spelling] = properties[name] | {"doNotSuggest": True}
    properties |= {name: {"doNotSuggest": True} for name in getattr(model, "ignored", ())}
    schema = _MAPPING | {"properties": properties, "additionalProperties": False}
    return schema | {"allOf": required} if required else schema


def _value(annotation: Any, field: FieldInfo, sections: Schema) -> Schema:
    kind = bare_type(annotation)
    if kind is JsonValue:
        return {}
    if is_section(kind):
        if kind.__name__ not in sections:
            sections[kind.__name__] = _section(kind, sections)
        return {"allOf": [{"$ref": f"#/definitions/{kind.__name__}"}]}
    if get_origin(kind) in (tuple, list):
        item = _value(get_args(kind)[0], field, sections)
        return {"if": {"type": "array"}, "then": {"items": item}, "else": item}
    if get_origin(kind) is dict:
        return _MAPPING | {"additionalProperties": _value(get_args(kind)[1], field, sections)}
    if get_origin(kind) is Literal:
        words = [*get_args(kind), *_synonyms([*field.metadata, annotation])]
        return {"anyOf": [{"enum": [*get_args(kind), *[False] * ("false" in words)]}, _text(_any_case(words))]}
    if kind is bool:
        return {
            "anyOf": [{"type": "boolean"}, {"type": "integer", "minimum": 0, "maximum": 1}, _text(_any_case(_BOOLEANS))]
        }
    if kind in _NUMBERS:
        bounds = {to: getattr(rule, by) for rule in field.metadata for by, to in _BOUNDS.items() if hasattr(rule, by)}
        return _text(_NUMBERS[kind]) | bounds | {"type": ["integer" if kind is int else "number", "string", "null"]}
    return {"type": ["string", "number", "boolean", "null"]}


def _text(pattern: str) -> Schema:
    """Return the schema of a string that matches `pattern`, is blank, or holds a variable."""
    return {"type": ["string", "null"], "pattern": rf"^\s*({pattern})?\s*$|\$\{{"}


def _any_case(words: Iterable[str]) -> str:
    return re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", "|".join(words))


def _synonyms(parts: Iterable[Any]) -> Iterator[str]:
    """Yield the synonyms that a `one_of` among these annotations accepts."""
    for part in parts:
        if isinstance(part, BeforeValidator):
            yield from inspect.getclosurevars(part.func).nonlocals.get("synonyms") or ()
        yield from _synonyms(get_args(part))
