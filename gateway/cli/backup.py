"""baton backup and baton restore"""

import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from gateway.admin.maintenance import archive, postgres
from gateway.admin.maintenance.restore import Prepared, install, layout_of, prepare, workspace_moves, would_replace
from gateway.cli.shared import (
    ConfigOption,
    YesOption,
    config_of,
    exclusive,
    fail,
    plain_errors,
    print_counts,
    printable,
)
from gateway.config import platforms
from gateway.store import locks
from gateway.store.database import make_private_folder
from gateway.store.schema import backup_path


def backup(
    file: Annotated[Path | None, typer.Argument(help="Default: a new file in stateDir/backups.")] = None,
    config_path: ConfigOption = None,
) -> None:
    config = config_of(config_path)
    with plain_errors():
        if not config.database and not (config.state_dir / archive.DATABASE).is_file():
            fail(f"There is no store in {config.state_dir} yet, so there is nothing to back up.")
        make_private_folder(config.state_dir)
        file = file or backup_path(config.state_dir, "baton", ".tar.gz")
        unread = archive.write(config, file)
    size = f"{file.stat().st_size / 1e3:,.0f} kB"
    typer.echo(f"Wrote {file} ({size}): the store, memory, workspaces, attachments and agents.yaml.")
    typer.echo("It does not hold .env or other scratch files. It is not encrypted; keep a copy on another disk.")
    shared = (agent.workspace for agent in config.agents.list if agent.workspace)
    if not file.resolve().is_relative_to(config.state_dir) and any(map(file.resolve().is_relative_to, shared)):
        typer.echo("It lies in an agent's workspace, where that agent can read every conversation. Move it.")
    if unread:
        fail(printable("\n  ".join(["These could not be read, and are not in it:", *unread])))


def restore(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="What `baton backup` wrote.")],
    yes: YesOption = False,
    config_path: ConfigOption = None,
) -> None:
    # Not ~/.baton/agents.yaml: a restore in an empty folder is meant for that folder.
    named = config_path or os.environ.get("BATON_CONFIG") or archive.SETTINGS
    settings = Path(named).expanduser().absolute()
    is_new = not os.path.lexists(settings)
    with plain_errors(), ExitStack() as stack:
        known = None if is_new else layout_of(settings, settings)
        beside = known.state_dir if known and known.state_dir.is_dir() else settings.parent
        unpacked = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".restore-", dir=beside)))
        made_at = archive.unpack(file, unpacked)
        layout = known or layout_of(unpacked / archive.SETTINGS, settings)
        moves = workspace_moves(unpacked, layout)
        targets = [layout.state_dir, *filter(None, moves.values())]
        places = [*map(str, targets), *([postgres.name_of(layout.database)] if layout.database else [])]
        typer.echo(printable("\n  ".join([f"The backup of {made_at:%Y-%m-%d %H:%M} UTC goes to:", *places])))
        replaces = would_replace(unpacked, layout)
        is_here = not layout.database and all(target.is_relative_to(settings.parent.resolve()) for target in targets)
        elsewhere = is_new and not is_here
        if layout.state_dir.is_dir() and locks.gateway_is_running(layout.state_dir):
            fail(f"Baton is running on {layout.state_dir}. Stop it first.")
        if (replaces or elsewhere) and not yes:
            typer.confirm("What is there now will be moved aside and kept. Go on?", abort=True)
        stack.enter_context(exclusive(layout.state_dir))
        prepared = prepare(unpacked, settings, layout)
        aside = backup_path(layout.state_dir, "before-restore")
        install(unpacked, layout, aside)
        if is_new:
            shutil.move(unpacked / archive.SETTINGS, settings)
        elif (unpacked / archive.SETTINGS).read_bytes() != settings.read_bytes():
            aside.mkdir(exist_ok=True)
            kept = shutil.move(unpacked / archive.SETTINGS, aside / "agents.from-backup.yaml")
            typer.echo(f"{settings} stays in force. The backup's differs, and is now {kept}.")
    _report(prepared)
    for source in (source for source, target in moves.items() if target is None):
        typer.echo(printable(f"{source.name} has no workspace now. Its files are in {aside / 'unplaced'}."))
    if replaces and aside.exists():
        typer.echo(f"What was replaced is in {aside}.")
    if not settings.with_name(".env").exists():
        typer.echo(f"A backup holds no .env. Put your keys and tokens in {settings.with_name('.env')}.")


def _report(prepared: Prepared) -> None:
    replayed, advice = prepared.replayed, "Repeat each `baton erase`, /forget, `unpair`, /block and `token revoke`."
    typer.echo("Restored.")
    for heading, counts in {
        "Set aside, since they may have been dealt with after the backup:": prepared.set_aside,
        "Erasures and revocations made after the backup, now applied again:": replayed.counts,
        "Taken over from the store that was replaced:": prepared.taken_over,
    }.items():
        if +counts:
            typer.echo(heading)
            print_counts(counts)
    for problem in replayed.problems:
        typer.echo(printable(f"This could not be erased again: {problem}"))
    if not replayed.is_complete:
        typer.echo(
            "The newer store is too damaged to tell all that was erased or revoked after the backup, so later erasures "
            f"and revocations{' other than these' if replayed.counts else ''} are not applied. {advice}"
        )
    elif not replayed.is_successor and not replayed.counts:
        typer.echo(
            "No newer state is at hand, so erasures and revocations made after the backup are not applied: whoever "
            f"was erased or shut out since is back. {advice}"
        )
    elif not replayed.counts and not replayed.problems:
        typer.echo("Nothing was erased or revoked after the backup.")
    if not prepared.keeps_cursors:
        where = platforms.titles(each for each in platforms.installed() if each.catches_up)
        typer.echo(f"What was written on {where} between the backup and now will not be answered.")
