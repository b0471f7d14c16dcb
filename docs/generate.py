"""Writes the generated part of the reference pages, from the code. `make docs` runs it."""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer
from pydantic.alias_generators import to_camel
from pydantic.fields import FieldInfo

from gateway.agent.models.entries import ToolSchema
from gateway.cli.app import app
from gateway.config.agents import AgentDefaults, AgentSettings
from gateway.config.checks import SHARED_WITH_DEFAULTS
from gateway.config.json_schema import documented_fields
from gateway.config.reader import bare_type, is_section
from gateway.config.schema import Settings
from gateway.config.values import TOOL_GROUPS, Section
from gateway.engine.commands import COMMANDS
from gateway.tools.registry import TOOLS

FOLDER = Path(__file__).parent
MARK = "<!-- `make docs` writes the rest of this page from the code. -->"

Row = tuple[str, ...]


def table(headings: Row, rows: Iterable[Row]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (headings, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(headings), *lines[1:]])


def one_of(choices: Iterable[object]) -> str:
    return "One of " + ", ".join(f"`{choice}`" for choice in choices) + "."


def settings() -> Iterator[str]:
    headings = ("Setting", "Default", "Meaning")
    yield from ("## At the top", table(headings, setting_rows(Settings)))
    for name, field in documented_fields(Settings).items():
        kind, step = item_type(field)
        if is_section(kind) and name not in SHARED_WITH_DEFAULTS:
            yield from (f"## `{to_camel(name)}{step}`", field.description or "", table(headings, setting_rows(kind)))


def item_type(field: FieldInfo) -> tuple[Any, str]:
    """The type of a setting's values, and how a path goes on into them."""
    kind = bare_type(field.annotation)
    if get_origin(kind) is tuple:
        return bare_type(get_args(kind)[0]), "[]"
    if get_origin(kind) is dict:
        return bare_type(get_args(kind)[1]), ".<name>"
    return kind, ""


def setting_rows(model: type[Section], prefix: str = "") -> Iterator[Row]:
    for name, field in documented_fields(model).items():
        (kind, step), path = item_type(field), prefix + to_camel(name)
        if model is AgentSettings and name in AgentDefaults.model_fields:
            continue
        if not is_section(kind) or (model is Settings and name in SHARED_WITH_DEFAULTS):
            choices = f" {one_of(get_args(kind))}" if get_origin(kind) is Literal else ""
            yield f"`{path}`", setting_default(model, name, field), f"{field.description}{choices}"
        elif model is not Settings:
            yield from setting_rows(kind, f"{path}{step}.")


def setting_default(model: type[Section], name: str, field: FieldInfo) -> str:
    if field.is_required():
        return "" if name == "type" else "required"
    follows_the_keys = (model, name) == (AgentDefaults, "model")
    if field.default in (None, "", (), {}) or isinstance(field.default, Section) or follows_the_keys:
        return ""
    return "`" + json.dumps(field.default, default=str).replace('"', "") + "`"


def commands() -> Iterator[str]:
    for path, command in leaf_commands("baton", typer.main.get_command(app)):
        parameters = [each for each in command.params if "--config" not in each.opts and not each.hidden]
        arguments = [spelling(each) for each in parameters if each.param_type_name == "argument"]
        yield from (f"## `{' '.join([path, *arguments])}`", command.help)
        yield "\n".join(f"- `{spelling(each)}` {meaning(each)}".strip() for each in parameters)


def leaf_commands(path: str, command: Any) -> Iterator[tuple[str, Any]]:
    if not hasattr(command, "list_commands"):
        yield path, command
        return
    for name in command.list_commands(None):
        yield from leaf_commands(f"{path} {name}", command.get_command(None, name))


def spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        name = (parameter.metavar or parameter.name.upper()).strip("[]") + ("..." if parameter.nargs == -1 else "")
        return name if parameter.required else f"[{name}]"
    names = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return names if parameter.is_flag else f"{names} {parameter.metavar or parameter.opts[0].split('-')[-1].upper()}"


def meaning(parameter: Any) -> str:
    sentences = [parameter.help]
    if get_origin(kind := bare_type(parameter.type_descriptor.annotation)) is Literal:
        sentences.append(one_of(get_args(kind)))
    if default := parameter.default:
        sentences.append("On by default." if default is True else f"Default: `{default}`.")
    if parameter.envvar:
        sentences.append(f"Also read from `{parameter.envvar}`.")
    if parameter.required and parameter.param_type_name == "option":
        sentences.append("Required.")
    return " ".join(filter(None, sentences))


def chat_commands() -> Iterator[str]:
    who = {"anyone": "Anyone", "owner": "The owner", "owner in groups": "Anyone, but in a group only the owner"}
    rows = (
        (f"`{f'/{name} {command.arguments}'.strip()}`", command.description, who[command.who])
        for name, command in COMMANDS.items()
        if name == command.name
    )
    yield from ("## The commands", table(("Command", "What it does", "Who may use it"), rows))


def tools() -> Iterator[str]:
    built_in = [tool for tool in TOOLS.values() if not tool.is_plugin]
    for group in dict.fromkeys(tool.group for tool in built_in):
        yield f"## `group:{group}`" if f"group:{group}" in TOOL_GROUPS else "## In no group"
        rows = (
            (f"`{tool.name}({signature(tool.schema.parameters)})`", told(tool.schema), "Yes" * tool.repeatable)
            for tool in built_in
            if tool.group == group
        )
        yield table(("Tool", "What the model is told", "Repeatable"), rows)


def told(schema: ToolSchema) -> str:
    arguments = schema.parameters["properties"].items()
    described = (f"`{name}`: {value['description']}." for name, value in arguments if "description" in value)
    return " ".join([schema.description, *described])


def signature(schema: dict[str, Any]) -> str:
    def argument(name: str, value: dict[str, Any]) -> str:
        name += "" if name in schema.get("required", ()) else "?"
        if "properties" in value.get("items", {}):
            return f"{name}: [{{{signature(value['items'])}}}]"
        return f"{name}: {'/'.join(value['enum'])}" if "enum" in value else name

    return ", ".join(argument(name, value) for name, value in schema.get("properties", {}).items())


PAGES: dict[str, Callable[[], Iterator[str]]] = {
    "settings.md": settings,
    "commands.md": commands,
    "chat-commands.md": chat_commands,
    "tools.md": tools,
}


def page(name: str) -> str:
    """The page's own introduction, and then its generated part."""
    introduction = (FOLDER / name).read_text(encoding="utf-8").partition(MARK)[0].strip()
    return "\n\n".join([introduction, MARK, *filter(None, PAGES[name]())]) + "\n"


if __name__ == "__main__":
    for name in PAGES:
        (FOLDER / name).write_text(page(name), encoding="utf-8")
