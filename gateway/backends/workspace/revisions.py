"""Makes an approved change to a persona file or a skill, and undoes it. This blocks."""

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from gateway.backends.workspace import changes
from gateway.backends.workspace.changes import Change
from gateway.backends.workspace.disk import Disk, make_private, write_atomically
from gateway.backends.workspace.folders import Home
from gateway.backends.workspace.path_policy import Place
from gateway.backends.workspace.paths import opened, real
from gateway.util.clock import now


class EditedSince(Exception):
    """The file is not as it was expected to be, and has been left alone."""


def apply(disk: Disk, home: Home, change: Change, before: bytes | None, after: bytes) -> None:
    """Change the file from `before` to `after`. None stands for no file."""
    with _locked(home) as folder:
        earlier = changes.read(home)
        number = max((each.number for each in earlier), default=0) + 1
        (home.record / f"{number}.before").unlink(missing_ok=True)  # of an attempt that failed
        if before is not None:
            write_atomically(folder, f"{number}.before", before)
        write_atomically(folder, f"{number}.after", after)
        # Recorded first, so that a crash leaves no change that can't be undone.
        _save(folder, [*earlier, replace(change, number=number, at=now().isoformat())])
        try:
            if not disk.swap(_place(home, change), before, after):
                raise EditedSince
        except BaseException:
            _save(folder, earlier)
            raise


def undo(disk: Disk, home: Home, number: int, source_id: str, *, force: bool) -> Path | None:
    """Put the file back. If it has been edited since, that takes `force`, and the result is the path of a copy."""
    with _locked(home) as folder:
        record, copy = changes.read(home), None
        place = _place(home, change := next(each for each in record if each.number == number))
        versions = (home.record / f"{number}.{version}" for version in ("before", "after"))
        before, after = (path.read_bytes() if path.exists() else None for path in versions)
        if (present := disk.content(place)) not in (before, after, None):
            if not force:
                raise EditedSince
            copy = home.record / f"{number}.edited"
            write_atomically(folder, copy.name, present or b"")
        if not disk.swap(place, present, before):
            raise EditedSince
        change.undone_by = source_id
        _save(folder, record)
    return copy


def _place(home: Home, change: Change) -> Place:
    root = real(home.folder)
    return Place(root, root / change.name, change.name)


@contextmanager
def _locked(home: Home) -> Iterator[int]:
    make_private(home.record)
    with opened(home.record) as folder:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield folder


def _save(folder: int, record: list[Change]) -> None:
    write_atomically(folder, changes.INDEX, "".join(f"{json.dumps(vars(change))}\n" for change in record).encode())
