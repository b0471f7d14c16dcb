"""The platforms that `baton init` offers: those that name a variable for each token, and ask for all else they need."""

from inspect import Parameter
from typing import Annotated

import typer

from gateway.config import platforms

TOKENS = {
    platform.name: {field: token.variable for field, token in tokens.items()}
    for platform in platforms.installed()
    if (tokens := platform.settings.tokens())
    and all(token.variable for token in tokens.values())
    and {name for name, field in platform.settings.model_fields.items() if field.is_required()}
    <= platform.settings.asked().keys()
}
"""The variable of each token, by platform and setting."""
PLAIN = {
    name: {field: each.question for field, each in platforms.get(name).settings.asked().items()}
    or {"api_url": "The platform's API, if not its own"}
    for name in TOKENS
}
"""The settings that are options too and are written to the config, each with its question."""


def parameter(platform: str, field: str) -> str:
    return f"{platform}_{field}".replace("-", "_")


def flag(platform: str, field: str) -> str:
    return "--" + parameter(platform, field).replace("_", "-")


def options() -> list[Parameter]:
    def option(name: str, info: object) -> Parameter:
        return Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default="", annotation=Annotated[str, info])

    tokens = [(parameter(name, field), variable) for name, each in TOKENS.items() for field, variable in each.items()]
    plain = [(parameter(name, field), question) for name, each in PLAIN.items() for field, question in each.items()]
    return [
        *(option(name, typer.Option(envvar=variable)) for name, variable in tokens),
        *(option(name, typer.Option(help=f"{question}.")) for name, question in plain),
    ]
