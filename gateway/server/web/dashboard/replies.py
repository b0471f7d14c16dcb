"""The outbox page: replies that wait or were given up, and the actions on one."""

from sqlalchemy.orm import defer
from sqlmodel import col, select

from gateway.server.web.dashboard.page_request import PAGE, PageError, PageRequest, Values, found
from gateway.store import outbox
from gateway.store.database import Db
from gateway.store.tables import OutboxRow


def page(db: Db, request: PageRequest) -> Values:
    unsent = select(OutboxRow).where(col(OutboxRow.state).in_(("pending", "failed")), ~col(OutboxRow.dropped))
    unsent = unsent.options(defer(OutboxRow.file_content))  # type: ignore[arg-type]
    rows = db.exec(unsent.order_by(col(OutboxRow.id).desc()).offset(request.offset()).limit(PAGE + 1))
    return {"replies": request.paged(rows.all())}


def send_again(db: Db, request: PageRequest) -> str:
    row = found(db.get(OutboxRow, request.number("id")), "message")
    if row.dropped:
        raise PageError("That has been discarded.", 409)
    if row.state not in ("pending", "failed"):
        raise PageError("That has been sent already.", 409)
    outbox.retry(db, row)
    return "It is being sent again."


def discard(db: Db, request: PageRequest) -> str:
    """Take a reply that was given up off the list. It stays on record as not delivered."""
    row = found(db.get(OutboxRow, request.number("id")), "message")
    if row.state != "failed":
        raise PageError("That has been sent again meanwhile.", 409)
    row.dropped = True
    return "Discarded."
