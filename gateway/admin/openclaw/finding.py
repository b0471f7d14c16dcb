"""Finds OpenClaw's state folders. `baton init` calls this, so it imports little."""

import os
from pathlib import Path

CONFIG_FILES = ("openclaw.json", "clawdbot.json")


def config_in(folder: Path) -> Path | None:
    return next((folder / name for name in CONFIG_FILES if os.path.isfile(folder / name)), None)


def default_folder() -> Path:
    profile = os.environ.get("OPENCLAW_PROFILE", "default") or "default"
    usual = "~/.openclaw" if profile == "default" else f"~/.openclaw-{profile}"
    return Path(os.path.expanduser(os.environ.get("OPENCLAW_STATE_DIR") or usual))


def installations() -> list[Path]:
    """The default state folder and those of the profiles, as far as they hold a config."""
    home = Path(os.path.expanduser("~"))
    folders = [default_folder(), home / ".openclaw", *sorted(home.glob(".openclaw-*"))]
    return [folder for folder in dict.fromkeys(folders) if config_in(folder)]
