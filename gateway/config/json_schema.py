"""A JSON Schema of agents.yaml. Pydantic's own would describe the loaded values, not what may be written."""

import inspect
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal, get_args, get_origin

from pydantic import BeforeValidator, JsonValue
from pydantic.alias_generators import to_camel
from pydantic.fields import FieldInfo

from gateway.config.schema import Settings
from gateway.config.shaping import bare_type, is_section
from gateway.config.values import Platform, Section, plugin_channels

Schema = dict[str, Any]

_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_NUMBERS = {int: r"[-+]?[0-9_]+(\.0*)?", float: r"[-+]?[0-9_.]+([eE][-+]?[0-9]+)?"}
_BOOLEANS = ("true", "false", "yes", "no", "on", "off", "t", "f", "y", "n", "1", "0")
_MAPPING = {"type": ["object", "null", "string"], "maxLength": 0}


def json_schema() -> Schema:
    sections: Schema = {}
    top = _section(Settings, sections)
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "agents.yaml",
        **top,
        "definitions": sections,
    }


def _section(model: type[Section], sections: Schema) -> Schema:
    properties: Schema = {"<<": {"doNotSuggest": True}}
    required = []
    for name, field in model.model_fields.items():
        value = _value(field.annotation, field, sections)
        properties[name] = value | {"doNotSuggest": True}
        properties[to_camel(name)] = value | {"description": field.description}
        if isinstance(field.default, bool | int | float | str) and name != "model":  # That one follows the keys.
            properties[to_camel(name)]["default"] = field.default
        if field.is_required() and name != "type":
            required.append({"anyOf": [{"required": [key]} for key in dict.fromkeys([to_camel(name), name, "<<"])]})
    return (
        _MAPPING | {"properties": properties, "additionalProperties": False} | ({"allOf": required} if required else {})
    )


def _value(annotation: Any, field: FieldInfo, sections: Schema) -> Schema:
    kind = bare_type(annotation)
    if kind is JsonValue:
        return {}
    if is_section(kind):
        if kind.__name__ not in sections:
            sections[kind.__name__] = _section(kind, sections)
        return {"allOf": [{"$ref": f"#/definitions/{kind.__name__}"}]}
    if get_origin(kind) is tuple:
        item = _value(get_args(kind)[0], field, sections)
        return {"if": {"type": "array"}, "then": {"items": item}, "else": item}
    if get_origin(kind) is dict:
        return _MAPPING | {"additionalProperties": _value(get_args(kind)[1], field, sections)}
    if get_origin(kind) is Literal:
        words = [*get_args(kind), *_synonyms([*field.metadata, annotation])]
        words += plugin_channels() if kind == Platform else ()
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
    """That, nothing, or anything with a variable in it."""
    return {"type": ["string", "null"], "pattern": rf"^\s*({pattern})?\s*$|\$\{{"}


def _any_case(words: Iterable[str]) -> str:
    return re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", "|".join(words))


def _synonyms(parts: Iterable[Any]) -> Iterator[str]:
    """The further words that a `one_of` takes."""
    for part in parts:
        if isinstance(part, BeforeValidator):
            yield from inspect.getclosurevars(part.func).nonlocals.get("synonyms") or ()
        yield from _synonyms(get_args(part))
