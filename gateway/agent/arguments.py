"""Decodes the values that a model sent as strings although the tool's schema asks for something else."""

from typing import Any

from pydantic.alias_generators import to_camel

from gateway.agent.written_calls import value_of

_TYPES: dict[type, set[str]] = {
    list: {"array"},
    dict: {"object"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    type(None): {"null"},
}


def as_schema_asks(value: object, schema: Any) -> object:
    """Decode such strings at any depth. One stays as it is wherever the schema allows a string."""
    choices = _choices(schema)
    if isinstance(value, str):
        kinds = [each.get("type", "string") for each in choices]
        allowed = {str(kind) for each in kinds for kind in (each if isinstance(each, list) else [each])}
        if allowed and "string" not in allowed and _TYPES.get(type(decoded := value_of(value)), set()) & allowed:
            value = decoded
    if isinstance(value, list):
        items = {"anyOf": [each["items"] for each in choices if "items" in each]}
        return [as_schema_asks(item, items) for item in value]
    if isinstance(value, dict) and choices:
        return {key: as_schema_asks(item, _property(choices, key)) for key, item in value.items()}
    return value


def _choices(schema: Any) -> list[dict[str, Any]]:
    if not isinstance(schema, dict):
        return [{}]
    listed = schema.get("anyOf", schema.get("oneOf"))
    return [choice for each in listed for choice in _choices(each)] if isinstance(listed, list) else [schema]


def _property(choices: list[dict[str, Any]], key: str) -> dict[str, Any]:
    named = [each.get("properties", {}) for each in choices]
    return {"anyOf": [each[name] for each in named for name in {key, to_camel(key)} if name in each]}
