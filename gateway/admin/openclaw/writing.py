"""Carries out an import's plan. No file is overwritten, and a second run adds only what is missing."""

import json
import os
import re
import shutil
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from io import BytesIO, StringIO
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import IO, Any

from pydantic.alias_generators import to_camel
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq
from ruamel.yaml.scalarstring import LiteralScalarString

from gateway.admin.maintenance.running import steps_on
from gateway.admin.openclaw.conversations import Conversations
from gateway.admin.openclaw.plan import BadSource, Plan, Reference
from gateway.backends.workspace.folders import folders_for
from gateway.config import Config, ConfigError, load_config
from gateway.sessions.context.importing import BadImport, has_entries, implied_by, import_lines, read_lines
from gateway.store.database import Store

HEADER = "# Imported from OpenClaw."
REPORT_FILE = "openclaw-import.txt"
_NAMED_BY_USER = ("channels", "models", "mcp_servers", "env", "headers")
"""The settings whose keys are names, and so keep their spelling."""


def write(plan: Plan, conversations: Conversations, path: Path, *, dry_run: bool) -> Config:
    """Write the config to `path`, and the rest beside it. Returns the config that then holds."""
    # A workspace may be the home folder, and then there would be no place left.
    if any(path.parent.resolve().is_relative_to(each) for each in plan.sources if each != Path.home().resolve()):
        raise BadSource(f"{path} would lie in OpenClaw's folder. Go to another one, or name one with --config.")
    texts = {path.with_name(".env"): _dotenv(plan), path: _yaml(plan)}
    config = _earlier_import(path, texts) or _tried(texts, path)
    for name, value in plan.env.items():
        if os.environ.get(name, "") not in ("", value):
            plan.report.change(name, f"your shell has another value, which wins over .env. Run `unset {name}`")
    if plan.env:
        plan.report.bring(f"secrets, in .env: {', '.join(plan.env)}")
    copies = {path.parent / target: old for target, old in plan.files.items()}
    for (agent, name), old in plan.memory.items():
        if agent in config.agent_by_id:
            copies[folders_for(config, config.agent_by_id[agent], "owner", "").memory / name] = old
        else:
            plan.report.leave(str(old), f"{path.name} has no agent {agent}")
    if not dry_run:
        config.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    for target, text in texts.items():
        _create(plan, target, BytesIO(text.encode()), 0o644 if target == path else 0o600, dry_run)
    for target, old in copies.items():
        try:
            with old.open("rb") as content:
                _create(plan, target, content, old.stat().st_mode & 0o755 | 0o600, dry_run)
        except PermissionError as error:
            plan.report.leave(str(old), str(error))
    for agent_settings in () if dry_run else config.agents.list:
        if agent_settings.workspace:
            agent_settings.workspace.mkdir(parents=True, exist_ok=True)
    _store(plan, conversations, config, dry_run)
    return config


def _earlier_import(path: Path, texts: dict[Path, str]) -> Config | None:
    """Return the config of an earlier import to this place. Anybody else's files are a reason to stop."""
    elsewhere = "or import into a new folder with `--config NEW_FOLDER/agents.yaml`"
    if path.is_dir() or path.name == ".env":
        raise BadSource("--config names the file to write, such as agents.yaml.")
    if os.path.lexists(path):
        is_ours = path.is_file() and HEADER.encode() in path.read_bytes()
        if not (is_ours or (path.parent / ".baton" / REPORT_FILE).exists()):
            raise BadSource(f"{path} exists, and the import never overwrites. Move it aside, {elsewhere}.")
        env = path.with_name(".env")
        return load_config(path) if os.path.lexists(env) else _tried({env: texts[env], path: path.read_text()}, path)
    for other, text in texts.items():
        if os.path.lexists(other) and not (other.is_file() and other.read_bytes() == text.encode()):
            raise BadSource(f"{other} exists, and the import never overwrites. Move it aside, {elsewhere}.")
    return None


def _tried(texts: dict[Path, str], path: Path) -> Config:
    """Load the files in a temporary folder, so that a config which `baton check` would refuse is never written."""
    with TemporaryDirectory() as name:
        folder = Path(name).resolve()
        for target, text in texts.items():
            (folder / target.name).write_text(text, encoding="utf-8")
        try:
            config = load_config(folder / path.name)
        except ConfigError as error:
            raise BadSource(f"The result would not be valid, so nothing was written:\n{error}") from None

    def moved(place: Path) -> Path:
        return path.parent.resolve() / place.relative_to(folder) if place.is_relative_to(folder) else place

    agents = [
        each.model_copy(update={"workspace": each.workspace and moved(each.workspace)}) for each in config.agents.list
    ]
    places = {"path": path, "env_path": path.with_name(".env"), "state_dir": moved(config.state_dir)}
    return config.model_copy(update=places | {"agents": config.agents.model_copy(update={"list": tuple(agents)})})


def _create(plan: Plan, target: Path, content: IO[bytes], mode: int, dry_run: bool) -> None:
    """Write a file whole or not at all, so that a run that was cut off can be repeated."""
    if os.path.lexists(target):
        if not target.is_file() or target.read_bytes() != content.read():
            plan.report.leave(str(target), "it exists with other content, and is kept")
    elif not dry_run:
        target.parent.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=target.parent, prefix=".import-", delete=False) as file:
            shutil.copyfileobj(content, file)
            file.flush()
            os.fsync(file.fileno())
        os.chmod(file.name, mode)
        os.rename(file.name, target)


def _store(plan: Plan, conversations: Conversations, config: Config, dry_run: bool) -> None:
    if dry_run or not conversations:
        for key, parts in conversations.items():
            plan.report.bring(f"conversation {key}: {sum(map(len, parts))} messages")
        return
    with closing(Store(config.state_dir, config.database)) as store:
        for key, parts in conversations.items():
            try:
                implied_by(config, key)
                read = [read_lines(config, json.dumps(part).encode()) for part in parts if part]
                lines = [replace(line, conversation=str(at)) for at, part in enumerate(read) for line in part]
                with store.transaction(write=False) as db:
                    if has_entries(db, key):
                        raise BadImport("Baton already has this conversation")
                # Without a last part it was reset, and nothing has been said since.
                import_lines(steps_on(config, store), config, key, lines, start_afresh=not parts[-1])
                plan.report.bring(f"conversation {key}: {len(lines)} messages")
            except BadImport as error:
                plan.report.leave(f"conversation {key}", str(error))


def _dotenv(plan: Plan) -> str:
    def quoted(value: str) -> str:
        if re.fullmatch(r"[-.:/\w]*", value):
            return value
        # Variables are filled in even between quotes, and one without a name always gives its default.
        return "'" + re.sub(r"['\\]", r"\\\g<0>", value).replace("${", "${:-$}{") + "'"

    lines = (f"{name}={quoted(value)}" for name, value in plan.env.items())
    return "\n".join(["# Keys and tokens. Keep this file out of version control.", *lines, ""])


def _yaml(plan: Plan) -> str:
    yaml, text = YAML(), StringIO()
    yaml.width = 120
    yaml.indent(mapping=2, sequence=4, offset=2)
    text.write(f"{HEADER} `baton doctor` checks it, and ${{NAMES}} come from .env, beside this file.\n")
    for name, value in plan.settings.items():
        text.write("\n")
        yaml.dump(_as_written({name: value}, to_camel), text)
    return text.getvalue()


def _as_written(value: Any, spell: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        are_settings = spell is to_camel
        return {
            spell(key): _as_written(item, str if are_settings and key in _NAMED_BY_USER else to_camel)
            for key, item in value.items()
        }
    if isinstance(value, list):
        items = CommentedSeq(_as_written(item, to_camel) for item in value)
        if not any(isinstance(item, dict | Reference) for item in value):
            items.fa.set_flow_style()
        return items
    if isinstance(value, str) and not isinstance(value, Reference):
        text = value.replace("${", "$${")
        return LiteralScalarString(text) if "\n" in text and text.replace("\n", "").isprintable() else text
    return str(value) if isinstance(value, Reference) else value
