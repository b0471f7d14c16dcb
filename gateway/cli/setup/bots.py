"""The platforms that `baton init` offers: those that need nothing but tokens, and name a variable for each."""

from inspect import Parameter
from typing import Annotated

import typer

from gateway.config import platforms

TOKENS = {
    platform.name: {field: token.variable for field, token in tokens.items()}
    for platform in platforms.installed()
    if (tokens := platform.settings.tokens())
    and all(token.variable for token in tokens.values())
    and not any(field.is_required() for field in platform.settings.model_fields.values())
}
"""The variable of each token, by platform and setting."""


def parameter(platform: str, field: str) -> str:
    return f"{platform}_{field}".replace("-", "_")


def options() -> list[Parameter]:
    def option(name: str, info: object) -> Parameter:
        return Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default="", annotation=Annotated[str, info])

    tokens = [(parameter(name, field), variable) for name, each in TOKENS.items() for field, variable in each.items()]
    api_url = typer.Option(help="The platform's API, if not its own.")
    return [
        *(option(name, typer.Option(envvar=variable)) for name, variable in tokens),
        *(option(parameter(name, "api_url"), api_url) for name in TOKENS),
    ]
