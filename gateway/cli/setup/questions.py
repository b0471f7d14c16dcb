"""Fills in the draft of `baton init`, from questions or from options."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import typer
from pydantic import TypeAdapter, ValidationError

from channels.checks import Finding
from gateway.cli.setup.bots import TOKENS, parameter
from gateway.cli.setup.draft import OWN_KEY, Draft
from gateway.cli.shared import fail, printable
from gateway.config import DEFAULT_MODELS, platforms
from gateway.config.values import Url

T = TypeVar("T")

_NO_PRICE = "A daily cap needs the model's price, which is not known. Add `price` under models, then budget.usdPerDay."


def _errors_of(draft: Draft, platform: str | None) -> list[Finding]:
    """Check a platform's tokens, or with None the model. Prints every finding, and returns the errors."""
    typer.echo(f"Checking {platform or draft.model}…")
    findings = draft.check(platform)
    for finding in findings:
        typer.echo(printable(str(finding)))
    return [finding for finding in findings if finding.level == "error"]


def valid(kind: Any, value: str) -> str:
    try:
        return str(TypeAdapter(kind).validate_python(value))
    except ValidationError as error:
        raise typer.BadParameter(error.errors()[0]["msg"].removeprefix("Value error, ")) from None


def dollars(text: str) -> float | None:
    try:
        amount = float(text.removeprefix("$")) if text else None
    except ValueError:
        amount = math.nan
    if amount is not None and not 0 < amount < math.inf:
        raise typer.BadParameter("a daily cap is a number above 0, such as 5")
    return amount


def ask_all(draft: Draft, key: str | None, check: bool) -> None:
    """Ask for the model, the bots and a daily cap. Keys from options and the environment are tried first."""
    given, draft.env = draft.env, {}
    while not _ask_model(draft, key, check):
        draft.env.clear()
        key = None
    default = " ".join(name for name, tokens in TOKENS.items() if any(map(given.get, tokens.values())))
    for platform in _ask(
        f"\nPlatforms: any of {', '.join(TOKENS)}, or none", default or platforms.example(), _platforms
    ):
        for token in platforms.get(platform).settings.tokens().values():
            variable = token.variable
            typer.echo(f"\n{token.hint}")
            while not _ask_secret(draft, variable, given.pop(variable, ""), platform, check):
                pass
            if not draft.env[variable]:
                typer.echo(f"Leaving {platform} out.")
                draft.env = {name: value for name, value in draft.env.items() if name not in TOKENS[platform].values()}
                break
    if not draft.has_price():
        typer.echo(f"\n{_NO_PRICE}")
        draft.daily_cap = None
    elif draft.daily_cap is None:
        draft.daily_cap = _ask(
            "\nMost to spend in a day, in USD, or none",
            "5",
            lambda text: dollars("" if text.lower() in ("none", "no", "n") else text),
        )


def _ask(question: str, default: str | None, read: Callable[[str], T]) -> T:
    while True:
        try:
            return read(typer.prompt(question, default=default).strip())
        except typer.BadParameter as error:
            typer.echo(f"Try again: {error.message}.")


def _choose(question: str, choices: Sequence[str], default: str) -> str:
    def read(text: str) -> str:
        if len(fitting := [each for each in choices if each.startswith(text.lower())]) != 1:
            raise typer.BadParameter(f"choose one of {', '.join(choices)}")
        return fitting[0]

    return _ask(f"{question} ({', '.join(choices)})", default, read)


def _platforms(text: str) -> list[str]:
    names = [name for name in dict.fromkeys(text.lower().replace(",", " ").split()) if name not in ("none", "and")]
    if not set(names) <= TOKENS.keys():
        raise typer.BadParameter(f"choose from {', '.join(TOKENS)}")
    return names


def _ask_model(draft: Draft, key: str | None, check: bool) -> bool:
    models = {model.partition("/")[0]: model for model in DEFAULT_MODELS.values()}
    keyed = [model.partition("/")[0] for variable, model in DEFAULT_MODELS.items() if os.environ.get(variable)]
    provider = _choose("Provider", [*models, "local"], "local" if draft.api_base else [*keyed, *models][0])
    if provider == "local":
        base = draft.api_base or "http://127.0.0.1:8080/v1"
        draft.api_base = _ask("Address of its OpenAI-compatible API", base, lambda text: valid(Url, text))
    else:
        draft.api_base = None
    name = ""
    while not name:
        name = _ask("Model", models.get(provider), str)
    prefix = "openai/" if provider == "local" else f"{provider}/"
    draft.model = prefix + name.removeprefix(prefix)
    return _ask_secret(draft, draft.key_variable, key or os.environ.get(draft.key_variable, ""), None, check)


def _ask_secret(draft: Draft, variable: str, value: str, platform: str | None, check: bool) -> bool:
    """Ask for a key or token until it works or is kept. Returns False if the person wants to change an answer."""
    if value:
        typer.echo(f"Using the {variable} that was given.")
    while True:
        question = f"{variable} (hidden; Enter for none)"
        value = draft.env[variable] = (value or typer.prompt(question, "", hide_input=True, show_default=False)).strip()
        if not check or not (value or variable == OWN_KEY):
            return True
        while errors := _errors_of(draft, platform):
            if any(error.wrong_key for error in errors):
                break
            choice = _choose("Check again, change it, or keep it as it is?", ["again", "change", "keep"], "again")
            if choice != "again":
                return choice == "keep"
        else:
            return True
        value = ""


def check_flags(draft: Draft, key: str | None, check: bool) -> None:
    """Complete and check a draft that was given as options, asking nothing."""
    variable = draft.key_variable
    draft.env[variable] = (key or os.environ.get(variable, "")).strip()
    for name in draft.platforms:
        if not all(map(draft.env.get, TOKENS[name].values())):
            flags = ["--" + parameter(name, field).replace("_", "-") for field in TOKENS[name]]
            fail(f"{platforms.get(name).title} needs {'both ' * (len(flags) == 2)}{' and '.join(flags)}.")
    if draft.daily_cap is not None and not draft.has_price():
        fail(f"Leave out --daily-cap. {_NO_PRICE}")
    if check and [error for platform in (None, *draft.platforms) for error in _errors_of(draft, platform)]:
        fail("Nothing was written. Mend that, or add --no-check.")
