"""Applies to a restored store the erasures and revocations that were made after its backup."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from sqlmodel import col, delete, func, select

from gateway.admin.maintenance import erase
from gateway.admin.maintenance.archive import MaintenanceError
from gateway.admin.maintenance.erase_shared import ERASED
from gateway.admin.maintenance.removal import Removal, wipe
from gateway.admin.maintenance.store_reader import StoreReader, sent_between
from gateway.config import API, Config
from gateway.routing import ADMINS
from gateway.sessions.context import forget
from gateway.sessions.runs import revoke
from gateway.store import access, bulk, inbox, removals, tokens
from gateway.store.database import Db, Store
from gateway.store.forgotten import ForgetRow
from gateway.store.removals import RemovalRow
from gateway.store.tables import ArrivalRow, CallRow, GrantRow, InboxRow, SessionRow
from gateway.store.tokens import TokenRow

_LABELS = {
    "erase": "people erased",
    "unpair": "pairings revoked",
    "block": "blocks",
    "unblock": "blocks lifted",
    "token": "tokens revoked",
}


@dataclass
class Replayed:
    is_successor: bool = False
    """Whether the replaced store goes on from the backup, and is not another's, an older copy or a fresh one."""
    is_complete: bool = True
    """Whether all of its record of erasures and revocations could be read."""
    counts: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)


def replay(
    unpacked: Path, replaced: StoreReader, get_config: Callable[[], Config], moves: dict[str, str], *, has_record: bool
) -> Replayed:
    """Apply what the replaced store has removed and the unpacked one has not.

    `get_config` gives settings whose folders are the unpacked ones, and `moves` the new names of renamed channels.
    `has_record` is false for a backup of format 0002, whose release recorded no removals.
    """
    with closing(Store(unpacked)) as store:
        with store.transaction(write=False) as db:
            known = {row.id for row in removals.in_order(db)}
            recorded = [row for row in replaced.rows(RemovalRow) if row.id not in known]
            done = set(db.exec(select(ForgetRow.id).where(col(ForgetRow.confirmed_at).is_not(None))))
            forgets = [row for row in replaced.rows(ForgetRow) if row.confirmed_at and row.id not in done]
            result = Replayed(
                _is_successor(db, replaced, bool(recorded)), not {RemovalRow, ForgetRow} & replaced.unread
            )
            later = [*_unrecorded(db, replaced, recorded, has_record or not result.is_successor), *recorded]
        if not later and not forgets:
            return result
        config, grants = get_config(), {_grant_key(grant) for grant in replaced.rows(GrantRow)}
        for request in forgets:
            _forget(store, config, request, result)
        for row in later:
            if all(row.scope not in (name, channel.type) for name, channel in config.channels.items()):
                row.scope = moves.get(row.scope, row.scope)
            with store.transaction() as db:
                _apply(removal := Removal(db, is_trial=False), config, row, grants, result)
                # The record is the replaced store's, so that a second restore finds the same rows.
                db.flush()
                db.exec(delete(RemovalRow).where(col(RemovalRow.id).not_in(known)))
                db.add(RemovalRow(**row.model_dump(exclude={"number"})))
                known.add(row.id)
            result.problems += removal.change_files()
        wipe(bulk.Steps(store, is_shared=False), unpacked)
    return result


def _grant_key(grant: GrantRow) -> tuple[str, str, str]:
    return grant.kind, grant.scope, grant.subject


def _is_successor(db: Db, replaced: StoreReader, has_removed_since: bool) -> bool:
    """Whether the replaced store shares rows with the backup and has gone on from it."""

    def marks(read: Callable[..., list[Any]]) -> set[object]:
        sessions, grants = read(SessionRow, only=("created_at",)), read(GrantRow)
        return {
            *(row.source_id for row in read(ArrivalRow, only=("sent_at",))),
            *((row.key, row.created_at) for row in sessions),
            *((row.subject, row.created_at) for row in grants),
            *(row.run_id for row in read(CallRow, only=("run_id",))),
            *(row.id for table in (RemovalRow, TokenRow) for row in read(table)),
        }

    ours, theirs = marks(StoreReader(db.connection()).rows), marks(replaced.rows)
    if ours.isdisjoint(theirs):
        return bool(theirs) and not ours
    last = db.exec(select(func.max(ArrivalRow.sent_at))).one()
    since = last is None or bool(replaced.rows(ArrivalRow, sent_between(last), only=("sent_at",)))
    return since or has_removed_since or ArrivalRow in replaced.unread


def _unrecorded(db: Db, replaced: StoreReader, recorded: list[RemovalRow], has_record: bool) -> list[RemovalRow]:
    """Infer from the rows the removals that have no record, because it is lost or their release kept none."""
    arrivals = {row.source_id for row in replaced.rows(ArrivalRow, ArrivalRow.sender == ERASED, only=("sender",))}
    runs = {row.run_id for row in replaced.rows(CallRow, CallRow.sender == ERASED, only=("run_id",))}
    senders = {who for id, who in db.exec(select(ArrivalRow.source_id, ArrivalRow.sender)) if id in arrivals}
    paid = select(CallRow.run_id, CallRow.sender).where(col(CallRow.role).not_in(ADMINS)).distinct()
    senders.update(who for id, who in db.exec(paid) if id in runs)
    erased = {erase.fingerprint(_without_token(sender)) for sender in senders - {ERASED}}
    found = [RemovalRow(kind="erase", scope="", subject=each) for each in erased - {row.subject for row in recorded}]
    grants, revoked = (
        set(map(_grant_key, replaced.rows(GrantRow))),
        replaced.rows(TokenRow, col(TokenRow.revoked_at).is_not(None)),
    )
    if (not has_record or RemovalRow in replaced.unread) and GrantRow not in replaced.unread:
        named = {row.subject for row in recorded}
        gone = (
            grant for grant in access.grant_rows(db) if _grant_key(grant) not in grants and grant.subject not in named
        )
        found[:0] = [RemovalRow(kind="unpair", scope=grant.scope, subject=grant.subject) for grant in gone]
    if RemovalRow in replaced.unread:
        found += [RemovalRow(kind="token", scope="", subject=row.id) for row in revoked if tokens.is_valid(db, row.id)]
    return found


def _without_token(sender: str) -> str:
    return ":".join(sender.split(":")[:2]) if sender.startswith(f"{API}:") else sender


def _apply(
    removal: Removal, config: Config, row: RemovalRow, grants: set[tuple[str, str, str]], result: Replayed
) -> None:
    db = removal.db
    if row.kind == "erase":
        try:
            for person in _people(db, config, row.subject):
                erase.erase(removal, config, person)
        except MaintenanceError as error:
            result.problems.append(str(error))
            return
    elif row.kind == "unpair":
        held = {_grant_key(grant) for grant in access.grant_rows(db, access.with_other_ids(db, row.subject))}
        if held and held <= grants:  # they have been let in again since
            return
        revoke.revoke(db, config, row.scope or None, row.subject)
    elif row.kind == "token":
        tokens.revoke(db, row.subject, record=False)
    else:
        (revoke.block if row.kind == "block" else revoke.unblock)(db, config, row.scope, row.subject)
    result.counts[_LABELS[row.kind]] += 1


def _people(db: Db, config: Config, fingerprint: str) -> list[erase.Person]:
    """Find the person behind a fingerprint, by trying every id in the backup. Empty if they came after it."""
    senders = {sender for table in (ArrivalRow, InboxRow) for sender in db.exec(select(table.sender).distinct())}
    platforms = {name: channel.type for name, channel in config.channels.items()}
    senders.update(f"{platforms.get(grant.scope, grant.scope)}:{grant.subject}" for grant in access.grant_rows(db))
    for session in inbox.all_sessions(db):  # an imported chat has no sender
        kind, _, rest = session.audience.partition(":")
        channel, _, user = rest.partition(":")
        senders.add(f"{platforms.get(channel)}:{unquote(user)}" if kind == "direct" else session.audience)
    for sender in map(_without_token, senders):
        if erase.fingerprint(sender) == fingerprint:
            return erase.find(db, config, unquote(sender) if sender.startswith(f"{API}:") else sender)
    return []


def _forget(store: Store, config: Config, request: ForgetRow, result: Replayed) -> None:
    result.problems += forget.from_files(store, config, request.audience, request.text).failed
    with store.transaction() as db:
        forget.from_index(db, config, request.audience, request.text)
        for session in forget.from_store(db, config, db.merge(request)):
            forget.from_view(db, session, request.text)
    result.counts["/forget requests"] += 1
