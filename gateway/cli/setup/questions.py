"""Fills in the draft of `baton init`, from questions or from options."""

import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any, TypeVar

import typer
from pydantic import TypeAdapter, ValidationError

from channels.checks import Finding
from gateway.cli.setup.bots import TOKENS, flag
from gateway.cli.setup.draft import OWN_KEY, Draft
from gateway.cli.shared import fail, printable
from gateway.config import DEFAULT_MODELS, platforms
from gateway.config.credentials import clean_key
from gateway.config.ids import Person
from gateway.config.services import LOCAL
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


def setting(platform: str, field: str, value: str) -> str:
    """Check the value of a platform's setting."""
    kind = platforms.get(platform).settings.model_fields[field].rebuild_annotation()
    return valid(Url if field == "api_url" else kind, value)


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
        _ask_bot(draft, platform, given, check)
    if not draft.has_price():
        typer.echo(f"\n{_NO_PRICE}")
        draft.daily_cap = None
    elif draft.daily_cap is None:
        draft.daily_cap = _ask(
            "\nMost to spend in a day, in USD, or none",
            "5",
            lambda text: dollars("" if text.lower() in ("none", "no", "n") else text),
        )


def _ask_bot(draft: Draft, platform: str, given: dict[str, str], check: bool) -> None:
    _ask_settings(draft, platform)
    for token in platforms.get(platform).settings.tokens().values():
        variable = token.variable
        typer.echo(f"\n{token.hint}")
        while not _ask_secret(draft, variable, given.pop(variable, ""), platform, check):
            _ask_settings(draft, platform)
        if not draft.env[variable]:
            typer.echo(f"Leaving {platform} out.")
            draft.env = {name: value for name, value in draft.env.items() if name not in TOKENS[platform].values()}
            return
    if platform not in draft.pairing_platforms and draft.lacks_owner(platform):
        question = f"Your own address or id on {platform}, to be the owner"
        draft.owners.append(_ask(question, None, lambda id: valid(Person, f"{platform}:{id}")))


def _ask_settings(draft: Draft, platform: str) -> None:
    values, model = draft.plain[platform], platforms.get(platform).settings
    for field, asked in model.asked().items():
        default = values.pop(field, None if model.model_fields[field].is_required() else "")
        if answer := _ask(asked.question, default, partial(setting, platform, field)):
            values[field] = answer


def embedding_model(text: str) -> str | None:
    if text.lower() in ("none", "no", "n"):
        return None
    if text != LOCAL and "/" not in text:
        raise typer.BadParameter("the embeddings are local, none, or a model such as openai/text-embedding-3-small")
    return text


def ask_embeddings(draft: Draft) -> None:
    typer.echo("\nMemory can be searched by meaning as well as by words, so that “vehicle” finds “automobile”.")
    typer.echo("`local` is a free model for English, a download of 23 MB. A provider's model is sent every message.")
    if not (is_installed := find_spec("onnxruntime") is not None):
        typer.echo("`local` needs Baton's embeddings extra: pip install '/path/to/the/clone[embeddings]'")
    default = LOCAL if is_installed else "none"
    draft.embeddings = _ask("Embeddings: local, provider/model, or none", default, embedding_model)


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
        value = draft.env[variable] = clean_key(
            value or typer.prompt(question, "", hide_input=True, show_default=False)
        )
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
    draft.env[variable] = clean_key(key or os.environ.get(variable, ""))
    for name in draft.platforms:
        if not all(map(draft.env.get, TOKENS[name].values())):
            flags = [flag(name, field) for field in TOKENS[name]]
            fail(f"{platforms.get(name).title} needs {'both ' * (len(flags) == 2)}{' and '.join(flags)}.")
        required = (field for field, info in platforms.get(name).settings.model_fields.items() if info.is_required())
        if missing := [flag(name, field) for field in required if field not in draft.plain[name]]:
            fail(f"{platforms.get(name).title} also needs {' and '.join(missing)}.")
    if draft.daily_cap is not None and not draft.has_price():
        fail(f"Leave out --daily-cap. {_NO_PRICE}")
    if check and [error for platform in (None, *draft.platforms) for error in _errors_of(draft, platform)]:
        fail("Nothing was written. Mend that, or add --no-check.")
