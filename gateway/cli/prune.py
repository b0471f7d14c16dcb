"""baton prune and baton erase"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from gateway.admin.maintenance import erase as erasing
from gateway.admin.maintenance import prune as pruning
from gateway.admin.maintenance import trees
from gateway.admin.maintenance.archive import DATABASE
from gateway.admin.maintenance.removal import Removal, carry_out, try_out, wipe
from gateway.admin.maintenance.running import steps_on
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
from gateway.server.cluster import folder
from gateway.store import bulk, removals
from gateway.store.database import Store
from gateway.store.schema import BACKUPS
from gateway.util.clock import now

DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Only show what would be deleted.")]

_STOP_SECONDS = 2.2  # two of the gateway's sweeps, in which it notices a cancelled run
_REWRITTEN_LATER = "The text is overwritten. To shrink the file would stall the chats, so Baton's next start does it."
_NOT_REWRITTEN = """To rewrite the tables would stall the chats, so the text may stay in the server's files until the
space is reused. To rewrite them, stop Baton and run this again with --yes."""
_REMAINS = """What remains:
  - In groups: what others wrote, and what agents told others or noted about them in other words and without their name.
  - What they had agents write to a named workspace or commit to a branch.
  - The text of their /forget in a group, which keeps it hidden.
  - Chat and message ids, so that nothing is delivered twice. A direct chat's id may be the person's.
  - Their id in agents.yaml and in the log, and all that the platform and the model's provider keep."""


def prune(
    older_than: Annotated[str, typer.Option(help="Such as 90d or 12w.")],
    yes: YesOption = False,
    dry_run: DryRunOption = False,
    config_path: ConfigOption = None,
) -> None:
    config = config_of(config_path)
    try:
        cutoff = now() - parse_duration(older_than)
    except ScheduleError as error:
        fail(f"--older-than: {error}")
    with _open_with_folder(config) as store:
        with store.transaction(write=False) as db:
            busy = pruning.busy_requests(db)
        saved, unsaved = trees.find_old(config, cutoff, busy)

        def work(removal: Removal) -> None:
            pruning.prune(removal, config, cutoff)
            removal.counts["working trees, whose branches stay"] += len(saved)

        for tree in unsaved:
            typer.echo(f"This tree stays, as it has work that is not on its branch: {printable(str(tree.work))}")
        typer.echo(f"From before {cutoff.astimezone(config.zone):%Y-%m-%d %H:%M}, this deletes:")
        if _confirm(steps_on(config, store), work, yes, dry_run):
            failed = trees.remove(saved, cutoff)
            _delete(config, steps_on(config, store), work)
            if failed:
                fail(printable("\n  ".join(["These trees could not be deleted:", *failed])))


def erase(
    person: Annotated[str, typer.Argument(help=f"Such as {platforms.example()}:123, or api:USER.")],
    yes: YesOption = False,
    dry_run: DryRunOption = False,
    config_path: ConfigOption = None,
) -> None:
    config = config_of(config_path)
    with _open_with_folder(config) as store:
        with store.transaction(write=False) as db:
            found = erasing.find(db, config, person)

        def work(removal: Removal) -> None:
            with removal.write() as db:
                removals.record(db, "erase", None, erasing.fingerprint(found[0].sender))
            for each in found:
                erasing.erase(removal, config, each)

        typer.echo(f"{_REMAINS}\nOf {printable(person)}, this deletes:")
        if not _confirm(steps_on(config, store), work, yes, dry_run):
            return
        if steps_on(config, store).is_shared:  # a run that is still going would write its files again
            with store.transaction() as db:
                for each in found:
                    erasing.stop(Removal(db, is_trial=False), config, each)
            time.sleep(_STOP_SECONDS)
        _delete(config, steps_on(config, store), work)


@contextmanager
def _open_with_folder(config: Config) -> Iterator[Store]:
    with plain_errors(), open_store(config) as store:
        with store.transaction(write=False) as db:
            if store.url and (problem := folder.problem(db, config.state_dir)):
                fail(f"{problem} Run this where that folder is, or its files would be left.")
        yield store


def _confirm(steps: bulk.Steps, work: Callable[[Removal], None], yes: bool, dry_run: bool) -> bool:
    """Show what `work` would delete, and return whether to go on."""
    trial = try_out(steps, work)
    counts = trial.counts + Counter({"files and folders": len(trial.paths)})
    print_counts(counts)
    for path in trial.paths[:10]:
        typer.echo(f"{'':>10}{printable(str(path))}")
    if not counts:
        typer.echo("  nothing")
    # With --yes it goes on even with nothing to delete, to finish a wipe that was cut short.
    return not dry_run and (yes or (bool(counts) and typer.confirm("This can't be undone. Go on?", abort=True)))


def _delete(config: Config, steps: bulk.Steps, work: Callable[[Removal], None]) -> None:
    failed = carry_out(steps, work).change_files()
    is_rewritten = wipe(steps, config.state_dir)
    if failed:
        fail(printable("\n  ".join(["The rows are deleted, but these files could not be changed:", *failed])))
    here = f", such as those in {config.state_dir / BACKUPS}," if any(config.state_dir.glob(f"{BACKUPS}/*")) else ""
    typer.echo(f"Done. Earlier backups{here} are not changed.")
    if not is_rewritten:
        typer.echo(_NOT_REWRITTEN if steps.store.url else _REWRITTEN_LATER)
    if steps.store.url:
        typer.echo("PostgreSQL keeps the text in its write-ahead log until that is reused, and in any archive of it.")
        if (left := config.state_dir / DATABASE).exists():
            typer.echo(f"{left}, the store from before PostgreSQL, is not changed either.")
