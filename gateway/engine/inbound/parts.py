"""Recognises a request that comes as several messages: a paste that was cut, or a forward and its comment.

No platform marks these, so they are known by one sender writing in one place at almost the same time.
"""

from dataclasses import replace
from datetime import timedelta

from channels.types import Incoming
from gateway.config import platforms
from gateway.engine.inbound.arrival import Arrival, source_id
from gateway.store import access, inbox, places
from gateway.store.database import Db
from gateway.store.tables import ArrivalRow, Lead

MAX_GAP = timedelta(seconds=2)
"""The most time between two parts, by the platform's clock, which may count whole seconds."""


def lead_of(message: Incoming, platform: str) -> Lead | None:
    """Return why another part may follow this message. None for an ordinary one."""
    limit = platforms.get(platform).splits_text_at
    if limit and _units(message.text) >= limit // 2:  # an app looks that far back for a good place to cut
        return "piece"
    return "forward" if message.forwarded and not message.text else None


def _units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def linked(db: Db, arrival: Arrival) -> Arrival:
    """Return the arrival with the request that it continues, if there is one."""
    message = arrival.message
    if message.message_id is None:  # a button or a menu's command
        return arrival
    recent = access.arrivals_between(db, arrival.sender, message.sent_at - MAX_GAP, message.sent_at)
    here = [row for row in recent if row.address == message.address and row.fate in ("queued", "overheard")]
    leads = {row.version.lead for row in here if row.version and row.version.lead}
    if "piece" in leads and message.command and (message.command.arguments or not arrival.command):
        arrival = replace(arrival, message=replace(message, command=None))  # the cut fell before a slash
    asked = [row for row in here if row.fate == "queued" and row.version]
    if asked and (leads or message.forwarded):
        return replace(arrival, amends=inbox.by_source(db, asked[0].source_id))
    return arrival


def take_overheard(db: Db, arrival: Arrival) -> list[Incoming]:
    """Take the parts that came before the one with the mention out of the group's history, oldest first."""
    parts = [arrival.message]
    for line in reversed(places.group_history(db, arrival.message.address)):
        if line.sender != arrival.sender:
            continue
        if line.whole is None or parts[0].sent_at - line.whole.sent_at > MAX_GAP:
            break
        parts.insert(0, replace(line.whole, address=arrival.message.address))
        db.delete(line)
        if heard := db.get(ArrivalRow, source_id(parts[0])):
            heard.fate, heard.reason = "queued", ""
    return parts[:-1]
