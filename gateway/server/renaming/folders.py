"""Moves the folders of a renamed channel's audiences.

They go to a staging folder, under their new names, before the store's change is committed, and on from there after it.
So two channels can swap names, and either step can be made again after a crash.
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from gateway.backends.workspace.folders import AUDIENCES, folder_name
from gateway.server.renaming.rows import new_audience, new_key

_STAGING = "renaming"


def pack(state_dir: Path, sessions: Iterable[tuple[str, str, str]], moves: Mapping[str, str]) -> None:
    """Move the sessions' folders to the staging folder. Each session is its key, agent id and audience."""
    for key, agent_id, audience in sessions:
        if (renamed := new_audience(audience, moves)) == audience:
            continue
        packed = state_dir / _STAGING / folder_name(renamed)
        _move(state_dir / AUDIENCES / folder_name(audience), packed)
        scratch = packed / folder_name(agent_id) / "scratch"
        if new_key(key, moves) != key:
            _move(scratch / folder_name(key), scratch / folder_name(new_key(key, moves)))


def unpack(state_dir: Path) -> None:
    _move(state_dir / _STAGING, state_dir / AUDIENCES)


def _move(source: Path, target: Path) -> None:
    """Move a file or folder, merging into a folder that exists. No link is followed."""
    if not os.path.lexists(source):
        return
    if all(path.is_dir() and not path.is_symlink() for path in (source, target)):
        for child in list(source.iterdir()):
            _move(child, target / child.name)
        source.rmdir()
    else:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        source.replace(target)
