"""The settings reference, made from the schema: `python -m gateway.config.reference > docs/settings.md`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic.alias_generators import to_camel
from pydantic.fields import FieldInfo

from gateway.config.agents import AgentDefaults, AgentSettings
from gateway.config.checks import SHARED_WITH_DEFAULTS
from gateway.config.schema import Settings
from gateway.config.shaping import bare_type, is_section
from gateway.config.values import Section


def _inner(field: FieldInfo) -> tuple[Any, str]:
    """The type of a setting's values, and how a path goes on into them."""
    kind = bare_type(field.annotation)
    if get_origin(kind) is tuple:
        return bare_type(get_args(kind)[0]), "[]"
    if get_origin(kind) is dict:
        return bare_type(get_args(kind)[1]), ".<name>"
    return kind, ""


def _rows(model: type[Section], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        (kind, step), path = _inner(field), prefix + to_camel(name)
        if model is AgentSettings and name in AgentDefaults.model_fields:
            continue
        if not is_section(kind) or (model is Settings and name in SHARED_WITH_DEFAULTS):
            choices = f" One of `{'`, `'.join(get_args(kind))}`." if get_origin(kind) is Literal else ""
            yield f"| `{path}` | {_default(model, name, field)} | {field.description}{choices} |"
        elif model is not Settings:
            yield from _rows(kind, f"{path}{step}.")


def _default(model: type[Section], name: str, field: FieldInfo) -> str:
    if field.is_required():
        return "" if name == "type" else "required"
    if (
        field.default in (None, "", (), {})
        or isinstance(field.default, Section)
        or (model, name) == (AgentDefaults, "model")
    ):
        return ""
    return f"`{json.dumps(field.default, default=str).replace(chr(34), '')}`"


def markdown() -> str:
    def table(title: str, about: str | None, rows: Iterator[str]) -> str:
        return "\n".join(
            [
                f"## {title}",
                "",
                *([about, ""] if about else []),
                "| Setting | Default | Meaning |",
                "|---|---|---|",
                *rows,
            ]
        )

    parts = [Path(__file__).with_name("reference.md").read_text(encoding="utf-8").strip()]
    parts.append(table("At the top", None, _rows(Settings)))
    for name, field in Settings.model_fields.items():
        kind, step = _inner(field)
        if is_section(kind) and name not in SHARED_WITH_DEFAULTS:
            parts.append(table(f"`{to_camel(name)}{step}`", field.description, _rows(kind)))
    return "\n\n".join(parts)


if __name__ == "__main__":
    print(markdown())
