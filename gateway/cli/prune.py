"""baton prune and baton erase"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli.shared import (
    ConfigOption,
    YesOption,
    config_of,
    fail,
    open_store,
    plain_errors,
    print_counts,
    printable,
)
from gateway.config import Config, platforms
from gateway.config.durations import ScheduleError, parse_duration
from gateway.util.clock import now

if TYPE_CHECKING:
    from gateway.admin.maintenance.removal import Removal
    from gateway.store.database import Store

DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Only show what would be deleted.")]

_STOP_SECONDS = 2.2  # two of the gateway's sweeps, in which it notices a cancelled run
_REMAINS = """What remains:
  - In groups: what others wrote, and what agents told others or noted about them in other words and without their name.
  - What they had agents write to a named workspace, and the text of their /forget in a group, which keeps it hidden.
  - Chat and message ids, so that nothing is delivered twice. A direct chat's id may be the person's.
  - Their id in agents.yaml and in the log, and all that the platform and the model's provider keep."""


def prune(
    older_than: Annotated[str, typer.Option(help="Such as 90d or 12w.")],
    yes: YesOption = False,
    dry_run: DryRunOption = False,
    config_path: ConfigOption = None,
) -> None:
    """Delete old conversations, records, attachments and scratch folders. Memory and workspaces stay."""
    from gateway.admin.maintenance import prune as pruning

    config = config_of(config_path)
    try:
        cutoff = now() - parse_duration(older_than)
    except ScheduleError as error:
        fail(f"--older-than: {error}")
    work = partial(pruning.prune, config=config, cutoff=cutoff)
    with _open_with_folder(config) as store:
        typer.echo(f"From before {cutoff.astimezone(config.zone):%Y-%m-%d %H:%M}, this deletes:")
        if _confirm(store, work, yes, dry_run):
            _delete(config, store, work)


def erase(
    person: Annotated[str, typer.Argument(help=f"Such as {platforms.example()}:123, or api:USER.")],
    yes: YesOption = False,
    dry_run: DryRunOption = False,
    config_path: ConfigOption = None,
) -> None:
    """Delete what is stored about one person, and stop their work."""
    from gateway.admin.maintenance import erase as erasing
    from gateway.admin.maintenance.removal import Removal
    from gateway.store import removals

    config = config_of(config_path)
    with _open_with_folder(config) as store:
        with store.transaction(write=False) as db:
            found = erasing.find(db, config, person)

        def work(removal: Removal) -> None:
            for each in found:
                erasing.erase(removal, config, each)
            removals.record(removal.db, "erase", None, erasing.fingerprint(found[0].sender))

        typer.echo(f"{_REMAINS}\nOf {printable(person)}, this deletes:")
        if not _confirm(store, work, yes, dry_run):
            return
        if _is_in_use(config, store):  # a run that is still going would write its files again
            with store.transaction() as db:
                for each in found:
                    erasing.stop(Removal(db, is_trial=False), config, each)
            time.sleep(_STOP_SECONDS)
        _delete(config, store, work)


@contextmanager
def _open_with_folder(config: Config) -> Iterator["Store"]:
    from gateway.server.cluster import folder

    with plain_errors(), open_store(config) as store:
        with store.transaction(write=False) as db:
            if store.url and (problem := folder.problem(db, config.state_dir)):
                fail(f"{problem} Run this where that folder is, or its files would be left.")
        yield store


def _is_in_use(config: Config, store: "Store") -> bool:
    from gateway.admin.maintenance import postgres
    from gateway.store import locks

    if not (idle := locks.take_worker_lock(config.state_dir)):
        return True
    idle.release()
    with store.transaction(write=False) as db:
        return db.is_postgres and postgres.is_running(db.connection())


def _confirm(store: "Store", work: Callable[["Removal"], None], yes: bool, dry_run: bool) -> bool:
    """Show what `work` would delete, and return whether to go on."""
    from gateway.admin.maintenance.removal import Removal

    with store.transaction() as db:
        work(trial := Removal(db, is_trial=True))
        db.rollback()
    counts = trial.counts + Counter({"files and folders": len(trial.paths)})
    print_counts(counts)
    for path in trial.paths[:10]:
        typer.echo(f"{'':>10}{printable(str(path))}")
    if not counts:
        typer.echo("  nothing")
    # With --yes it goes on even with nothing to delete, to finish a wipe that was cut short.
    return not dry_run and (yes or (bool(counts) and typer.confirm("This can't be undone. Go on?", abort=True)))


def _delete(config: Config, store: "Store", work: Callable[["Removal"], None]) -> None:
    from gateway.admin.maintenance.archive import DATABASE
    from gateway.admin.maintenance.removal import Removal, wipe
    from gateway.store.schema import BACKUPS

    with store.transaction() as db:
        work(removal := Removal(db, is_trial=False))
    failed = removal.change_files()
    wipe(store, config.state_dir)
    if failed:
        fail(printable("\n  ".join(["The rows are deleted, but these files could not be changed:", *failed])))
    here = f", such as those in {config.state_dir / BACKUPS}," if any(config.state_dir.glob(f"{BACKUPS}/*")) else ""
    typer.echo(f"Done. Earlier backups{here} are not changed.")
    if store.url:
        typer.echo("PostgreSQL keeps the text in its write-ahead log until that is reused, and in any archive of it.")
        if (left := config.state_dir / DATABASE).exists():
            typer.echo(f"{left}, the store from before PostgreSQL, is not changed either.")
