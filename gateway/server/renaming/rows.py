"""Renames channels in the store. Columns are found by their names, so a new table needs nothing here."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from sqlalchemy import ColumnElement, TableClause, Text, column, delete, inspect, literal, table, update
from sqlmodel import col, func, select

from gateway.config import platforms
from gateway.store import jobs
from gateway.store.database import Db, notify
from gateway.store.jobs import FiringRow, JobRow
from gateway.store.tables import RunRow, SessionRow

_KEYS = ("session_key", "chat_key", "parent_key", "child_key", "returns_to", "session.key", "search_shelf.name")
_JSON_WITH_ADDRESS = ("origin", "asked_at", "held")
_SCOPES = ("access_grant.scope", "access_block.scope")
KINDS = ("direct", "group")


def in_audience(channel: str, kind: str) -> str:
    return f"{kind}:{channel}:"


def in_key(channel: str, kind: str) -> str:
    return f":{channel}:{kind}:"


def new_audience(audience: str, moves: Mapping[str, str]) -> str:
    for old, new in moves.items():
        for kind in KINDS:
            if audience.startswith(in_audience(old, kind)):
                return audience.replace(in_audience(old, kind), in_audience(new, kind), 1)
    return audience


def new_key(key: str, moves: Mapping[str, str]) -> str:
    for old, new in moves.items():
        for kind in KINDS:
            if in_key(old, kind) in key:
                return key.replace(in_key(old, kind), in_key(new, kind))
    return key


def sessions_of(db: Db, moves: Mapping[str, str]) -> list[tuple[str, str, str]]:
    """Return the key, agent id and audience of each session that the moves change."""
    sessions = db.exec(select(SessionRow.key, SessionRow.agent_id, SessionRow.audience))
    return [
        (key, agent_id, audience)
        for key, agent_id, audience in sessions
        if (new_key(key, moves), new_audience(audience, moves)) != (key, audience)
    ]


def rename(db: Db, moves: Mapping[str, str]) -> None:
    """Rename the channels in every table. `moves` maps old names to new ones, and may swap names."""
    _interrupt_runs(db, moves)
    _resume_jobs(db, moves)
    db.flush()
    tables = dict(_tables(db))
    steps = list(moves.items())
    if set(moves) & set(moves.values()):  # a name has to be free before it is taken
        steps = [(old, f"~{old}") for old in moves] + [(f"~{old}", new) for old, new in moves.items()]
    for old, new in steps:
        for each, primary_key in tables.items():
            _rename_in(db, each, primary_key, old, new)
    db.expunge_all()


def _interrupt_runs(db: Db, moves: Mapping[str, str]) -> None:
    """Interrupt the runs that hold an old name in memory. They resume under the new one."""
    keys = {key for key, _, _ in sessions_of(db, moves)}
    epoch = db.exec(select(func.max(SessionRow.epoch))).one() or 0
    for run in db.exec(select(RunRow).where(RunRow.state == "running")).all():
        if run.channel in moves or run.session_key in keys:
            db.get_one(SessionRow, run.session_key).epoch = epoch + 1
            notify(db, "interrupt", run.id)
    for key in keys:
        notify(db, "release", key)  # commands in the background, whose folders move


def _resume_jobs(db: Db, moves: Mapping[str, str]) -> None:
    """Resume the jobs that were paused because their channel's name was missing from the config."""
    for job in jobs.where(db, col(JobRow.channel).in_(moves), col(JobRow.paused)):
        last = jobs.firing(db, FiringRow.job_id == job.id)
        if last and (last.outcome, last.detail) == ("stopped", job.paused_because):
            job.paused, job.paused_because, job.next_due = False, "", last.due_at
            db.delete(last)


def _tables(db: Db) -> Iterator[tuple[TableClause, list[str]]]:
    schema = inspect(db.connection())
    for name in schema.get_table_names():
        kinds = {each["name"]: str(each["type"]) for each in schema.get_columns(name)}
        texts = (column(each, Text) for each, kind in kinds.items() if "CHAR" in kind or kind == "TEXT")
        yield table(name, *texts), schema.get_pk_constraint(name)["constrained_columns"]


def _rename_in(db: Db, rows: TableClause, primary_key: list[str], old: str, new: str) -> None:
    def change(cell: ColumnElement[str], value: Any, *conditions: Any) -> None:
        db.exec(update(rows).where(*conditions).values({cell: value}))

    for cell in rows.c:
        for before, after in _prefix_changes(cell.name, rows.name, old, new):
            here = [rows.c.channel == old] if cell.name in ("source_id", "delivery_id") else []
            rest = func.substr(cell, len(before) + 1, type_=Text)
            change(cell, literal(after) + rest, func.substr(cell, 1, len(before)) == before, *here)
        for before, after in _substring_changes(cell.name, rows.name, old, new):
            change(cell, replaced := func.replace(cell, before, after), cell != replaced)
    # The channel column comes last, since the updates above select by it.
    for cell in (cell for cell in rows.c if cell.name == "channel" or f"{rows.name}.{cell.name}" in _SCOPES):
        if rows.name == "access_block" and old in platforms.entry_points():
            continue  # it holds for every bot on that platform
        of_channel = [rows.c.kind != "owner"] if rows.name == "access_grant" else []
        if cell.name in primary_key:
            _drop_duplicates(db, rows, primary_key, cell.name, old, new)
        change(cell, new, cell == old, *of_channel)


def _drop_duplicates(db: Db, rows: TableClause, primary_key: list[str], name: str, old: str, new: str) -> None:
    """Delete the rows that renaming would collide with, such as a grant already made under the new name."""
    earlier = rows.alias()
    same = [earlier.c[each] == rows.c[each] for each in primary_key if each != name]
    has_duplicate = select(earlier.c[name]).where(earlier.c[name] == old, *same).exists()
    of_channel = [rows.c.kind != "owner"] if rows.name == "access_grant" else []
    db.exec(delete(rows).where(rows.c[name] == new, has_duplicate, *of_channel))


def _prefix_changes(name: str, table_name: str, old: str, new: str) -> list[tuple[str, str]]:
    if name == "audience":
        return [(in_audience(old, kind), in_audience(new, kind)) for kind in KINDS]
    if (table_name, name) == ("side", "place"):
        return [(f"({old!r}, ", f"({new!r}, ")]
    if name == "origin":  # a list that starts with the channel
        return [(f"[{json.dumps(old, ensure_ascii=False)},", f"[{json.dumps(new, ensure_ascii=False)},")]
    prefixes = {"source_id": [""], "delivery_id": ["reply:", "attachment:"]}.get(name, [])
    return [(f"{prefix}{old}:", f"{prefix}{new}:") for prefix in prefixes]


def _substring_changes(name: str, table_name: str, old: str, new: str) -> list[tuple[str, str]]:
    if name in _KEYS or f"{table_name}.{name}" in _KEYS:
        return [(in_key(old, kind), in_key(new, kind)) for kind in KINDS]
    before, after = (json.dumps(channel, ensure_ascii=False) for channel in (old, new))
    if name in _JSON_WITH_ADDRESS:
        return [(f'"channel": {before}', f'"channel": {after}')]
    return [(f'"channel":{before}', f'"channel":{after}')] if (table_name, name) == ("job", "written") else []
