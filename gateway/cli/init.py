"""baton init"""

import inspect
import logging
import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli.setup.bots import TOKENS, options, parameter
from gateway.cli.setup.gitignore import keep_out_of_git
from gateway.cli.shared import config_option, fail
from gateway.config import ConfigError
from gateway.config.ids import Person
from gateway.config.values import Url
from gateway.util.logs import start_logging

if TYPE_CHECKING:
    from gateway.cli.setup.draft import Draft


def init(
    model: Annotated[str | None, typer.Option(help="A litellm model name. With it, nothing is asked.")] = None,
    api_base: Annotated[str | None, typer.Option(help="The model's server, such as a local one.")] = None,
    api_key: Annotated[
        str | None, typer.Option(help="Default: the provider's variable, or with --api-base $MODEL_API_KEY.")
    ] = None,
    owner: Annotated[list[str] | None, typer.Option(help="Instead of pairing: PLATFORM:ID, once for each.")] = None,
    daily_cap: Annotated[str, typer.Option(metavar="USD", help="The most to spend in a day.")] = "",
    check: Annotated[bool, typer.Option(help="Try each key and token. The model gets one tiny real call.")] = True,
    config_path: Annotated[Path | None, config_option("$BATON_CONFIG, ./agents.yaml")] = None,
    **bots: str,
) -> None:
    """Set up a model and bots, and write agents.yaml and .env. Never overwrites."""
    path = Path(config_path or os.environ.get("BATON_CONFIG") or "agents.yaml")
    path = path.expanduser().absolute()
    _refuse_to_overwrite(path)
    from gateway.cli.setup.draft import Draft
    from gateway.cli.setup.questions import ask_all, check_flags, dollars, valid

    start_logging(logging.NullHandler(), str)  # The log would only repeat the findings.
    tokens = {variable: bots[parameter(name, field)] for name in TOKENS for field, variable in TOKENS[name].items()}
    urls = {name: bots[parameter(name, "api_url")] for name in TOKENS}
    draft = Draft(
        path,
        model=(model or "").strip(),
        api_base=valid(Url, api_base) if api_base else None,
        env={name: token.strip() for name, token in tokens.items() if token.strip()},
        api_urls={name: valid(Url, url) if url else None for name, url in urls.items()},
        owners=[valid(Person, each) for each in owner or ()],
        daily_cap=dollars(daily_cap),
    )
    if asking := not draft.model:
        typer.echo("Each key is tried as you give it; the model's with one tiny real call." if check else "")
        try:
            ask_all(draft, api_key, check)
        except (typer.Abort, KeyboardInterrupt):
            fail("\nStopped, and nothing was written. With --model, nothing is asked.")
    else:
        check_flags(draft, api_key, check)
    _finish(draft, pair=asking and check)


# Typer reads the options from the signature, so the platforms' options are put in after the model's.
_PARAMETERS = list(inspect.signature(init).parameters.values())
init.__signature__ = inspect.Signature([*_PARAMETERS[:3], *options(), *_PARAMETERS[3:-1]])  # type: ignore[attr-defined]


def _refuse_to_overwrite(path: Path) -> None:
    env, elsewhere = path.with_name(".env"), "run `baton init --config NEW_FOLDER/agents.yaml`"
    if path.is_dir() or path == env:
        fail(f"--config names the file to write, such as {path / 'agents.yaml' if path.is_dir() else 'agents.yaml'}.")
    if os.path.lexists(path):
        from gateway.admin.maintenance.restore import layout_of

        with suppress(ConfigError, OSError):  # The advice below has them put keys in .env.
            keep_out_of_git(env, layout_of(path, path).state_dir)
        copy = not env.exists() and path.with_name(".env.example").exists()
        keys = "run `install -m 600 .env.example .env` and fill in .env" if copy else f"put your keys in {env}"
        fail(
            f"{path} exists, and init never overwrites.\nTo use it, {keys}, then run `baton doctor` and `baton run`.\n"
            f"To start afresh, {elsewhere}."
        )
    if os.path.lexists(env):
        fail(f"{env} exists, and init never overwrites. Move it aside, or {elsewhere}.")


def _finish(draft: "Draft", pair: bool) -> None:
    for name, value in draft.env.items():
        if os.environ.get(name, "").strip() not in ("", value):
            typer.echo(f"Your shell has another {name}, which wins over .env. Run `unset {name}`.")
            del os.environ[name]
    try:
        config = draft.write()
    except (OSError, ConfigError) as error:
        fail(f"{error}\nNothing was written.")
    typer.echo(f"\nWrote {draft.path} and {draft.env_path}.")
    keep_out_of_git(draft.env_path, config.state_dir)
    has_owner = bool(draft.owners)
    if pair and draft.platforms and not has_owner:
        from gateway.cli.setup.first_message import pair_owner

        try:
            has_owner = pair_owner(config, draft.platforms)
        except (typer.Abort, KeyboardInterrupt):
            typer.echo("\nStopped. The files are complete.")
    where = "" if draft.path == Path("agents.yaml").absolute() else f" --config {shlex.quote(str(draft.path))}"
    typer.echo(f"Start Baton with `baton run{where}`.")
    if draft.platforms and not has_owner:
        typer.echo(f"To pair, write to the bot and run `baton pair CODE --owner{where}` within the hour.")
