"""Rewrites a tool's input schema into a form that providers take. One that they refuse fails every request."""

from collections.abc import Callable
from typing import Any

_MAX_PARTS = 2_000
_DEEPEST = 20
_CHOICES = ("allOf", "anyOf", "oneOf")
_HOLD_SCHEMAS = (*_CHOICES, "items", "prefixItems", "additionalProperties", "not", "if", "then", "else", "contains")
_HOLD_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas")
_LEFT_OUT = ("$schema", "$id", "$defs", "definitions", "$ref", "$comment", "title")


def portable(schema: dict[str, Any], redact: Callable[[str], str]) -> dict[str, Any]:
    """Simplify a schema. The result may allow more than the original, but the server still checks each call."""
    top: dict[str, Any] = _Inliner(schema, redact).part(schema, (), 0)
    properties = top.get("properties", {})
    for keyword in _CHOICES:
        choices = top.pop(keyword, None)
        for choice in choices if isinstance(choices, list) else ():
            if isinstance(choice, dict):
                properties = choice.get("properties", {}) | properties
    kept = {key: value for key, value in top.items() if key not in ("not", "enum", "if", "then", "else")}
    return kept | {"type": "object", "properties": properties}


class _Inliner:
    def __init__(self, root: dict[str, Any], redact: Callable[[str], str]) -> None:
        self._root = root
        self._redact = redact
        self._parts = 0

    def part(self, schema: Any, inside: tuple[str, ...], depth: int) -> Any:
        """Inline one part of the schema. `inside` holds the references that led here, and a cycle allows anything."""
        if isinstance(schema, bool):
            return schema
        self._parts += 1
        if depth > _DEEPEST or self._parts > _MAX_PARTS or not isinstance(schema, dict | list):
            return {}
        if isinstance(schema, list):
            return [self.part(each, inside, depth + 1) for each in schema]
        plain: dict[str, Any] = {}
        if isinstance(reference := schema.get("$ref"), str) and reference not in inside:
            plain = self.part(self._target(reference), (*inside, reference), depth + 1)
        for key, value in schema.items():
            if key in _HOLD_SCHEMAS:
                plain[key] = self.part(value, inside, depth + 1)
            elif key in _HOLD_NAMED_SCHEMAS:
                named = value if isinstance(value, dict) else {}
                plain[key] = {name: self.part(each, inside, depth + 1) for name, each in named.items()}
            elif key not in _LEFT_OUT and (key != "required" or isinstance(value, list)):
                plain[key] = self._redact(value) if isinstance(value, str) else value
        if plain.get("type") == "array":
            plain.setdefault("items", {})
        return plain

    def _target(self, reference: str) -> dict[str, Any]:
        found: Any = self._root if reference.startswith("#/") else None
        for step in reference.split("/")[1:]:
            if isinstance(found, list):
                found = {str(index): each for index, each in enumerate(found)}
            found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
        return found if isinstance(found, dict) else {}
