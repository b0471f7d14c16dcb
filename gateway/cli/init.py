import asyncio
import inspect
import logging
import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from gateway.admin.doctor.embeddings import check as check_embeddings
from gateway.admin.doctor.runner import run_checks
from gateway.admin.openclaw.finding import installations
from gateway.cli.importing import import_openclaw
from gateway.cli.setup.bots import PLAIN, TOKENS, options, parameter
from gateway.cli.setup.draft import Draft
from gateway.cli.setup.gitignore import keep_out_of_git
from gateway.cli.setup.questions import ask_all, ask_embeddings, check_flags, dollars, embedding_model, setting, valid
from gateway.cli.setup.team import repository_at
from gateway.cli.shared import config_option, fail, printable
from gateway.config import ConfigError
from gateway.config.credentials import clean_key
from gateway.config.ids import Person
from gateway.config.load import APART
from gateway.config.values import Url
from gateway.util.logs import start_logging
from gateway.util.secrets import Redactor


def init(
    model: Annotated[str | None, typer.Option(help="A model, as provider/model. With it, nothing is asked.")] = None,
    api_base: Annotated[str | None, typer.Option(help="The model's server, such as a local one.")] = None,
    api_key: Annotated[
        str | None, typer.Option(help="Default: the provider's variable, or with --api-base $MODEL_API_KEY.")
    ] = None,
    owner: Annotated[list[str] | None, typer.Option(help="Instead of pairing: PLATFORM:ID, once for each.")] = None,
    daily_cap: Annotated[str, typer.Option(metavar="USD", help="The most to spend in a day.")] = "",
    team: Annotated[
        bool | None, typer.Option(help="In a git repository: main, scout, planner and worker, who work on branches.")
    ] = None,
    embeddings: Annotated[
        str | None, typer.Option(help="Search memory by meaning too: local, or an embedding model as provider/model.")
    ] = None,
    check: Annotated[bool, typer.Option(help="Try each key and token. The model makes one real tool call.")] = True,
    config_path: Annotated[Path | None, config_option("$BATON_CONFIG, ./agents.yaml")] = None,
    **bots: str,
) -> None:
    path = Path(config_path or os.environ.get("BATON_CONFIG") or _default_path())
    path = path.expanduser().absolute()
    _refuse_to_overwrite(path)
    repository = repository_at(path.parent)
    if team and not repository:
        fail(f"--team is for a git repository, and {path.parent} is not in one. Run `git init` there first.")
    is_offered = (
        team is None and repository is not None and path.resolve() in (repository / path.name, repository / APART)
    )
    start_logging(logging.NullHandler(), str)  # The log would only repeat the findings.
    if _imported_instead(path, owner or [], may_ask=not model and sys.stdin.isatty()):
        return
    tokens = {variable: bots[parameter(name, field)] for name in TOKENS for field, variable in TOKENS[name].items()}
    plain = {
        name: {field: setting(name, field, given) for field in fields if (given := bots[parameter(name, field)])}
        for name, fields in PLAIN.items()
    }
    draft = Draft(
        path,
        model=(model or "").strip(),
        api_base=valid(Url, api_base) if api_base else None,
        env={name: clean_key(token) for name, token in tokens.items() if clean_key(token)},
        plain=plain,
        owners=[valid(Person, each) for each in owner or ()],
        daily_cap=dollars(daily_cap),
        embeddings=embedding_model(embeddings or "none"),
    )
    if asking := not draft.model:
        typer.echo("Each key is tried as you give it; the model's with one real tool call." if check else "")
        try:
            ask_all(draft, api_key, check)
            if is_offered:
                team = typer.confirm("\nThis is a git repository. Set up a team of agents that works on it?", True)
            if embeddings is None and sys.stdin.isatty():  # a script that pipes its answers in has none for this
                ask_embeddings(draft)
        except (typer.Abort, KeyboardInterrupt):
            fail("\nStopped, and nothing was written. With --model, nothing is asked.")
    else:
        check_flags(draft, api_key, check)
    draft.team_for = repository if team else None
    _finish(draft, check, pair=asking and check)
    if is_offered and not asking:
        typer.echo("This is a git repository. For a team of agents that works on it, start afresh with --team.")


# Typer reads the options from the signature, so the platforms' options are put in after the model's.
_PARAMETERS = list(inspect.signature(init).parameters.values())
init.__signature__ = inspect.Signature([*_PARAMETERS[:3], *options(), *_PARAMETERS[3:-1]])  # type: ignore[attr-defined]


def _default_path() -> Path:
    """./agents.yaml, unless that would put Baton's keys into a repository's own .env."""
    here = Path("agents.yaml")
    is_taken = os.path.lexists(".env") and repository_at(Path()) and not os.path.lexists(APART.parent)
    return APART if not os.path.lexists(here) and (is_taken or APART.is_file()) else here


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


def _imported_instead(path: Path, owners: list[str], *, may_ask: bool) -> bool:
    """Offer to import each OpenClaw installation. A script that pipes its answers in has none for this."""
    for folder in installations():
        if may_ask and typer.confirm(f"Found OpenClaw in {folder}. Import its agents, bots and memory?", True):
            import_openclaw(folder, path, [valid(Person, each) for each in owners])
            return True
        if not may_ask:
            command = f"baton import openclaw {shlex.quote(str(folder))}"
            typer.echo(f"Found OpenClaw. To move in from it instead, run `{command}` in an empty folder.")
    return False


def _finish(draft: Draft, check: bool, pair: bool) -> None:
    for name, value in draft.env.items():
        if clean_key(os.environ.get(name, "")) not in ("", value):
            typer.echo(f"Your shell has another {name}, which wins over .env. Run `unset {name}`.")
            del os.environ[name]
    try:
        config = draft.write()
    except (OSError, ConfigError) as error:
        fail(f"{error}\nNothing was written.")
    typer.echo(f"\nWrote {draft.path} and {draft.env_path}.")
    keep_out_of_git(draft.env_path, config.state_dir)
    if not draft.embeddings:
        typer.echo("Memory is searched by words. To search by meaning too, set `memory: {embeddings: local}`.")
    elif check:
        typer.echo("Checking the embedding model…")
        for finding in asyncio.run(run_checks({"embeddings": check_embeddings(config)}, Redactor(config.secrets))):
            typer.echo(printable(str(finding)))
    unpaired = [name for name in draft.platforms if name not in draft.pairing_platforms]
    has_owner = any(owner.partition(":")[0] not in unpaired for owner in draft.owners)
    if pair and draft.pairing_platforms and not has_owner:
        from gateway.cli.setup.first_message import pair_owner

        try:
            has_owner = pair_owner(config, draft.pairing_platforms)
        except (typer.Abort, KeyboardInterrupt):
            typer.echo("\nStopped. The files are complete.")
    where = "" if draft.path == _default_path().absolute() else f" --config {shlex.quote(str(draft.path))}"
    typer.echo(f"Start Baton with `baton run{where}`.")
    for name in filter(draft.lacks_owner, unpaired):
        typer.echo(f"Nobody gets in on {name} until you add {name}:YOUR_ID to `owner`.")
    if draft.pairing_platforms and not has_owner:
        typer.echo(f"To pair, write to the bot and run `baton pair CODE --owner{where}` within the hour.")
