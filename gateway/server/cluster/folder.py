"""Checks that every process uses the same stateDir, since workspaces and memory are files."""

import secrets
from pathlib import Path

from gateway.store import places
from gateway.store.database import Db

_FILE = "folder-id"
_KEY = "stateDir"


def problem(db: Db, state_dir: Path, *, claim: bool = False) -> str | None:
    """Say what is wrong if this is not the store's folder. With `claim`, the first process marks its own. Blocks."""
    path, expected = state_dir / _FILE, places.load_state(db, "").get(_KEY)
    found = path.read_text().strip() if path.is_file() else None
    if expected is None and claim:
        if found is None:
            path.write_text(found := secrets.token_hex(8))
        places.save_state(db, "", {_KEY: found})
    if expected in (None, found):
        return None
    return f"{state_dir} is not the folder that this database's other processes use, so agents would see other files."
