"""`baton restore`: checks and prepares a backup in a folder of its own, and only then moves it into place."""

import filecmp
import os
import shutil
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy.exc import DatabaseError

from gateway.admin.maintenance import carry_over, postgres, replay, rewind
from gateway.admin.maintenance.archive import DATABASE, SETTINGS, WORKSPACES, MaintenanceError
from gateway.admin.maintenance.store_reader import open_reader
from gateway.backends.workspace.folders import AUDIENCES
from gateway.config import Config, ConfigError, load_config
from gateway.config.document import parse
from gateway.config.environment import read_environment
from gateway.config.problems import Report
from gateway.config.reader import SettingsReader
from gateway.config.schema import Settings
from gateway.sessions.runs.jobs import editing
from gateway.store import leases
from gateway.store.columns import as_microseconds
from gateway.store.copying import snapshot
from gateway.store.database import Store
from gateway.store.schema import known_revisions, revision_of
from gateway.util.clock import now


@dataclass(frozen=True)
class Layout:
    """Where a config keeps its state."""

    state_dir: Path
    workspaces: dict[str, Path]
    database: str | None = field(repr=False)

    @property
    def state(self) -> tuple[str, ...]:
        """The names in `state_dir` that a restore replaces."""
        return (AUDIENCES,) if self.database else (f"{DATABASE}-wal", f"{DATABASE}-shm", DATABASE, AUDIENCES)


def layout_of(settings: Path, place: Path) -> Layout:
    """Return the layout that `settings` would have if it stood at `place`. Its tokens need not be set yet."""
    root, (env, _) = parse(settings), read_environment(place.with_name(".env"))
    report = Report(place)
    data = SettingsReader(report, env).section(root, Settings, ()) if root else {}
    if report.is_faulty(("state_dir",)) or report.is_faulty(("database",)):
        raise ConfigError(*report.problems)
    agents = data.get("agents", {})
    default = agents.get("defaults", {}).get("workspace")
    named = {agent.get("id"): agent.get("workspace", default) for agent in agents.get("list") or [{"id": "main"}]}
    state_dir = data.get("state_dir") or (place.parent / Settings().state_dir).resolve()
    return Layout(state_dir, {agent_id: folder for agent_id, folder in named.items() if folder}, data.get("database"))


@dataclass
class Prepared:
    """What preparing a backup did, for the report."""

    set_aside: Counter[str]
    replayed: replay.Replayed
    taken_over: Counter[str] = field(default_factory=Counter)
    keeps_cursors: bool = False
    """Whether the channels that catch up go on from where the replaced store had got to."""


def prepare(unpacked: Path, settings: Path, layout: Layout) -> Prepared:
    """Check and migrate the backup's store, stop its old work, and add what must last of the replaced store."""
    revision, set_aside = _rewind(unpacked, settings)
    with open_reader(layout.state_dir / DATABASE, layout.database) as replaced:
        with closing(Store(unpacked)) as store, store.transaction() as db:
            moves = carry_over.follow_renames(db, replaced, unpacked)
        get_config = partial(_config_for, unpacked, settings)
        replayed = replay.replay(unpacked, replaced, get_config, moves, has_record=revision > "0002")
        prepared = Prepared(set_aside, replayed)
        with closing(Store(unpacked)) as store, store.transaction() as db:
            carry_over.keep_spending(db, replaced, now())
            if replayed.is_successor:
                prepared.keeps_cursors = carry_over.keep_cursors(db, replaced)
                prepared.taken_over = carry_over.keep_hooks(db, replaced)
                if replaced.is_damaged():
                    prepared.taken_over += carry_over.keep_unanswered(db, replaced)
    return prepared


def _config_for(unpacked: Path, settings: Path) -> Config:
    """Load the settings that will be in force, with the unpacked folders in place of the real ones."""
    try:
        if settings.exists():
            config = load_config(settings)
        else:  # its paths and its .env are relative to its place
            with tempfile.NamedTemporaryFile(dir=settings.parent, prefix=".agents-", suffix=".yaml") as copy:
                shutil.copyfile(unpacked / SETTINGS, copy.name)
                config = load_config(Path(copy.name))
    except ConfigError as error:
        raise MaintenanceError(
            f"{error}\nNothing was restored. Applying the erasures and revocations since the backup needs the settings."
        ) from error
    holder = {agent.workspace: agent.id for agent in reversed(config.agents.list)}
    agents = tuple(
        agent.model_copy(update={"workspace": agent.workspace and unpacked / WORKSPACES / holder[agent.workspace]})
        for agent in config.agents.list
    )
    moved: dict[str, Any] = {"state_dir": unpacked, "agents": config.agents.model_copy(update={"list": agents})}
    return Config.model_construct(**{name: getattr(config, name) for name in Config.model_fields} | moved)


def _rewind(unpacked: Path, settings: Path) -> tuple[str, Counter[str]]:
    """Check and migrate the backup's store, and stop its work. Returns its format, and what was set aside."""
    try:
        with closing(sqlite3.connect(unpacked / DATABASE)) as raw:
            if (verdict := raw.execute("PRAGMA quick_check").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(verdict)
            revision = raw.execute("SELECT max(version_num) FROM alembic_version").fetchone()[0]
        if revision not in known_revisions():
            raise MaintenanceError(
                f"The backup's store is from a newer Baton (format {revision}). Upgrade Baton first."
            )
        with closing(Store(unpacked)) as store, store.transaction() as db:
            at = now()
            done = rewind.stop_work(db, at)
            with suppress(ConfigError):  # a one-off that was added to the file since may have fired too
                editing.sync_file(db, load_config(settings), at)
            done += rewind.skip_due_jobs(db, at)
            rewind.skip_history(db, at)
    except (sqlite3.DatabaseError, DatabaseError) as error:
        raise MaintenanceError(f"The backup's store is damaged: {getattr(error, 'orig', error)}") from error
    return revision, done


def _keep_arrivals(restored: Path, replaced: Path) -> None:
    """Copy the arrivals from the replaced store, if it can be read, so that no redelivery is answered again."""
    if replaced.exists():
        with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(restored)) as db, db:
            db.execute("ATTACH ? AS replaced", (str(replaced),))
            columns = "source_id, channel, chat, thread, sender, fate, reason"  # those that every format has
            arrivals = f"SELECT {columns}, {as_microseconds('sent_at')} FROM replaced.arrival"
            db.execute(f"INSERT OR IGNORE INTO arrival ({columns}, sent_at) {arrivals}")


def workspace_moves(unpacked: Path, layout: Layout) -> dict[Path, Path | None]:
    """Map each unpacked workspace to its target, or to None if its agent has no workspace now."""
    return {folder: layout.workspaces.get(folder.name) for folder in sorted(unpacked.glob(f"{WORKSPACES}/*"))}


def would_replace(unpacked: Path, layout: Layout) -> bool:
    moves = workspace_moves(unpacked, layout).items()
    named = (target / child.name for source, target in moves if target for child in source.iterdir())
    if layout.database:
        with postgres.reading(layout.database) as connection:
            if leases.is_running(connection):
                raise MaintenanceError(postgres.RUNNING)
            if revision_of(connection):
                return True
    return any(map(os.path.lexists, [*(layout.state_dir / name for name in layout.state), *named]))


def install(unpacked: Path, layout: Layout, aside: Path) -> None:
    """Move the prepared backup into place, and whatever is in the way to `aside`."""
    if layout.database:
        with _replacing_rows(unpacked, layout, aside):
            _install_files(unpacked, layout, aside)
    else:
        _keep_arrivals(unpacked / DATABASE, layout.state_dir / DATABASE)
        _install_files(unpacked, layout, aside)


@contextmanager
def _replacing_rows(unpacked: Path, layout: Layout, aside: Path) -> Iterator[None]:
    """Replace PostgreSQL's rows, and commit last, so that a gateway that starts meanwhile waits for the files."""
    with closing(Store(layout.state_dir, layout.database)) as store, store.transaction() as db:
        if leases.is_running(db.connection()):
            raise MaintenanceError(postgres.RUNNING)
        with closing(Store(unpacked)) as source:
            with source.transaction(write=False) as sqlite:
                holds_data = postgres.holds_data(db, sqlite)
            if holds_data:
                aside.mkdir(exist_ok=True)
                snapshot(db.connection(), aside / DATABASE)
                _keep_arrivals(unpacked / DATABASE, aside / DATABASE)
            with source.transaction(write=False) as sqlite:
                postgres.fill(db, sqlite, layout.state_dir)
        yield


def _install_files(unpacked: Path, layout: Layout, aside: Path) -> None:
    for source, target in workspace_moves(unpacked, layout).items():
        if target:
            _merge(source, target, aside / WORKSPACES / source.name)
        else:
            _move(source, aside / "unplaced" / source.name)
    for name in layout.state:
        if os.path.lexists(layout.state_dir / name):
            _move(layout.state_dir / name, aside / name)
    for name in reversed(layout.state):
        if (unpacked / name).exists():
            _move(unpacked / name, layout.state_dir / name)


def _merge(source: Path, target: Path, aside: Path) -> None:
    """Move a workspace's files into place. Those that the backup lacks may be the owner's own, and stay."""
    if not (source.is_symlink() or target.is_symlink()):
        if source.is_dir() and target.is_dir():
            for child in list(source.iterdir()):
                _merge(child, target / child.name, aside / child.name)
            return
        if source.is_file() and target.is_file() and filecmp.cmp(source, target, shallow=False):
            return
    if os.path.lexists(target):
        _move(target, aside)
    _move(source, target)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, target)
