"""Reads an OpenClaw state folder: its config, variables, secrets and databases. Nothing in it is changed."""

import json
import os
import re
import shutil
import sqlite3
from contextlib import ExitStack, closing, suppress
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import json5
from dotenv import dotenv_values

from channels.charsets import decode
from gateway.admin.openclaw.finding import config_in
from gateway.admin.openclaw.plan import BadSource, Data, Report
from gateway.admin.openclaw.section import Section
from gateway.util.text import well_formed

MAX_CONFIG_BYTES = 2 * 2**20
_MAX_INCLUDE_DEPTH = 10
_MAX_JSON5_CHARS = 100_000
"""JSON5's parser is slow, and a larger store that is not JSON is damaged, not written by hand."""
_STATE = "state/openclaw.sqlite"


class Source:
    def __init__(self, path: Path, report: Report, cleanup: ExitStack) -> None:
        """`path` is the state folder or its config. The databases' copies last until `cleanup` ends."""
        file = path if path.is_file() else config_in(path)
        if file is None:
            raise BadSource(f"{path} holds no openclaw.json. Name OpenClaw's state folder, which is often ~/.openclaw.")
        self.root, self.report, self._cleanup = file.parent.resolve(), report, cleanup
        self._databases: dict[Path, sqlite3.Connection] = {}
        data = _with_includes(read_json(file, MAX_CONFIG_BYTES), file, 0)
        if not isinstance(data, dict):
            raise BadSource(f"{file} must hold one object.")
        self.own_variables = self._variables(data)
        self.env = self.own_variables | {name: value for name, value in well_formed(dict(os.environ)).items() if value}
        self.config = Section(data, report, self.env)
        self.has_other_people = False
        """Somebody was let in by a name, or on a channel, that can't be brought."""
        self.used_variables = set(re.findall(r"\$\{(\w+)\}", json.dumps(data)))

    def _variables(self, data: Data) -> dict[str, str]:
        block = Section(data, self.report).section("env")
        inline = block.data | block.section("vars").data
        path = self.root / ".env"
        saved = dotenv_values(stream=StringIO(decode(path.read_bytes())), interpolate=False) if path.is_file() else {}
        return {name: value for each in (inline, saved) for name, value in each.items() if value and type(value) is str}

    def variable(self, name: str) -> str:
        self.used_variables.add(name)
        return self.env.get(name, "")

    def path(self, written: str) -> Path:
        """Resolve a path of the config. If the state folder was moved, a path into its old place follows it."""
        path = self.root / os.path.expanduser(written)
        moved = re.search(r"(?:^|/)\.(?:openclaw|clawdbot)[^/]*/(.+)", written.replace("\\", "/"))
        return self.root / moved[1] if moved and not os.path.exists(path) else path

    def json(self, path: Path) -> Data:
        """Read a JSON object. One that is missing is empty, and one that is damaged is reported."""
        try:
            if isinstance(data := read_json(path) if path.exists() else {}, dict):
                return data
            self.report.leave(str(path), "it holds no JSON object")
        except BadSource as error:
            self.report.leave(str(path), str(error).removeprefix(f"{path}: "))
        return {}

    def state(self, table: str) -> list[Data] | None:
        return self.rows(self.root / _STATE, table)

    def rows(self, path: Path, table: str, clause: str = "", *values: object) -> list[Data] | None:
        """Read a table's rows. None means that there is no such database or table."""
        if not path.is_file():
            return None
        try:
            database = self._databases.get(path) or self._open_copy(path)
            if not database.execute("select 1 from sqlite_master where name = ?", [table]).fetchone():
                return None
            return [dict(row) for row in database.execute(f"select * from {table} {clause}", values)]
        except sqlite3.Error as error:
            if path == self.root / _STATE:  # it holds rules that limit the agents
                raise BadSource(f"{path} can't be read ({error}). Stop OpenClaw, and try again.") from None
            self.report.leave(f"{path}, {table}", f"it can't be read ({error})")
            return None

    def _open_copy(self, path: Path) -> sqlite3.Connection:
        """Opening a database in place would change its folder, and its newest rows may be in the -wal file alone."""
        folder = Path(self._cleanup.enter_context(TemporaryDirectory()))
        for suffix in ("", "-wal"):
            with suppress(FileNotFoundError):
                shutil.copyfile(f"{path}{suffix}", folder / f"copy{suffix}")
        database = self._databases[path] = self._cleanup.enter_context(closing(sqlite3.connect(folder / "copy")))
        database.row_factory, database.text_factory = sqlite3.Row, lambda data: data.decode(errors="replace")
        return database

    def secret(self, section: Section, key: str) -> str:
        """Resolve a secret in any of its forms. One that can't be had is reported, and empty."""
        value = section.raw(key)
        if isinstance(value, str) and (short := re.fullmatch(r"\$([A-Z][A-Z0-9_]*)", value)):
            value = {"source": "env", "id": short[1]}
        try:
            if isinstance(value, dict):
                return self._referenced(value).strip()
            if unset := [name for name, text in section.variables_in(key).items() if not text]:
                raise BadSource(f"the variable {unset[0]} is not set")
            text = section.text(key)
            return decode(self.path(text).read_bytes()).strip() if text and key.endswith("File") else text
        except (BadSource, OSError) as error:
            section.leave(str(error), key)
            return ""

    def _referenced(self, reference: Data) -> str:
        kind, id, value = reference.get("source"), str(reference.get("id")), None
        if kind == "exec":
            raise BadSource("a program supplies this secret, and the import runs none")
        if kind == "env":
            value = self.variable(id)
        elif kind == "store":
            rows = (row for row in self.state("secret_store_entries") or () if not row.get("deleted_at_ms"))
            value = next((row["value"] for row in rows if (row["scope_kind"], row["name"]) == ("team", id)), None)
        elif kind == "file":
            provider = self.config.section("secrets", "providers", str(reference.get("provider", "default")))
            path = self.path(provider.text("path"))
            is_whole = provider.text("mode") == "singleValue"
            value = decode(path.read_bytes()) if is_whole else read_json(path)
            for part in () if is_whole else id.split("/")[1:]:
                value = value.get(part.replace("~1", "/").replace("~0", "~")) if isinstance(value, dict) else None
        if not (value and isinstance(value, str)):
            raise BadSource(f"the secret {id} was not found in its source, {kind}")
        return value


def read_json(path: Path, max_bytes: int | None = None) -> Any:
    try:
        if max_bytes and path.stat().st_size > max_bytes:
            raise ValueError("it is over the limit of 2 MB")
        text = decode(path.read_bytes())
        try:
            return well_formed(json.loads(text))
        except ValueError:
            if len(text) > (max_bytes or _MAX_JSON5_CHARS):
                raise
        return well_formed(json5.loads(text))
    except (OSError, ValueError, RecursionError) as error:
        reason = error.strerror if isinstance(error, OSError) else str(error).replace("<string>:", "line ")
        raise BadSource(f"{path}: it can't be read ({reason})") from None


def object_in(text: object) -> Data:
    """Parse a JSON object from a line or a column. Anything else is empty."""
    with suppress(ValueError, RecursionError):
        if isinstance(text, str | bytes) and isinstance(data := json.loads(text), dict):
            return well_formed(data)
    return {}


def _with_includes(value: Any, file: Path, depth: int) -> Any:
    if isinstance(value, list):
        return [_with_includes(item, file, depth) for item in value]
    if not isinstance(value, dict):
        return value
    own = {key: _with_includes(item, file, depth) for key, item in value.items() if key != "$include"}
    if "$include" not in value:
        return own
    if depth >= _MAX_INCLUDE_DEPTH:
        raise BadSource(f"{file}: $include goes round in a circle, or deeper than {_MAX_INCLUDE_DEPTH} files.")
    merged, names = None, value["$include"]
    for name in names if isinstance(names, list) else [names]:
        path = file.parent / os.path.expanduser(str(name))
        merged = _merged(merged, _with_includes(read_json(path, MAX_CONFIG_BYTES), path, depth + 1))
    return _merged(merged, own, joins_lists=False) if own else merged


def _merged(first: Any, second: Any, *, joins_lists: bool = True) -> Any:
    """Merge deeply. Beside the `$include`, a list wins, as a joined one could allow more than was meant."""
    if isinstance(first, dict) and isinstance(second, dict):
        joins = {key: joins_lists or key in ("deny", "exclude", "bindings", "list") for key in second}
        return first | {key: _merged(first.get(key), item, joins_lists=joins[key]) for key, item in second.items()}
    return first + second if joins_lists and isinstance(first, list) and isinstance(second, list) else second
