"""The store's side of an API request: adding its inbox row, reading its progress, and cancelling it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import bindparam
from sqlmodel import col, func, select

from channels.types import Address
from gateway.agent.models.entries import AssistantMessage, Outcome, Usage, UserMessage
from gateway.config import API, Config
from gateway.routing.routes import escaped
from gateway.sessions.runs import run_rows
from gateway.sessions.runs.cancelling import Selection, cancel
from gateway.store import inbox, outbox, tokens, transcript
from gateway.store.database import Db
from gateway.store.envelope import Envelope, Lineage, Principal, UserTurn
from gateway.store.tables import ANONYMOUS, CallRow, EntryRow, InboxRow, OutboxRow, RunRow, SessionRow, WorkRow, new_id
from gateway.store.tokens import TokenRow
from gateway.util.clock import now

_OUTCOME = select(col(RunRow.outcome)).where(RunRow.id == bindparam("id"))
_SAID = (
    select(col(EntryRow.entry))
    .where(EntryRow.run_id == bindparam("id"), EntryRow.kind == "assistant")
    .order_by(col(EntryRow.id))
)
_POSTED = (
    select(OutboxRow.delivery_id, OutboxRow.text)
    .where(OutboxRow.channel == API, OutboxRow.chat == bindparam("id"))
    .order_by(col(OutboxRow.id))
)
_COUNTS = ("input_tokens", "output_tokens", "cached_tokens")
_SUMS: list[Any] = [func.coalesce(func.sum(getattr(CallRow, name)), 0) for name in _COUNTS]
_USAGE = select(*_SUMS).where(CallRow.trigger_id == bindparam("id"))


@dataclass(frozen=True)
class Progress:
    outcome: Outcome | None
    """The outcome of the request's own run. Its children may still be at work."""
    is_over: bool
    replies: Sequence[AssistantMessage]
    delivered: Sequence[str]
    usage: Usage
    """What the request has used, once it is over."""


@dataclass(frozen=True)
class Exchange:
    """One API request and its answer."""

    agent_id: str
    user: str | None
    token: TokenRow | None
    """The calling program's token, or None for the owner's web token."""
    id: str = field(default_factory=new_id)
    """The id of the run, the trigger and the chat, so that no other request joins the run or reads its reply."""

    @property
    def audience(self) -> str:
        return self.sender if self.user else f"{ANONYMOUS}-{self.id}"

    @property
    def sender(self) -> str:
        """The guest who asks. A token's requests without a user are one guest, and so share one budget."""
        name = f"{API}:{escaped(self.user)}" if self.user else ANONYMOUS
        return name + (tokens.suffix(self.token.callers_of) if self.token else "")

    @property
    def key(self) -> str:
        return f"agent:{self.agent_id}:{self.audience}"

    @property
    def address(self) -> Address:
        return Address(API, self.id)

    def take_in(self, db: Db, history: list[str], message: UserMessage) -> None:
        if self.token and not tokens.is_valid(db, self.token.id):  # revoked while its body was arriving
            return
        session = inbox.open_session(db, self.key, agent_id=self.agent_id, kind="api", audience=self.audience)
        if history:
            transcript.append_history(db, session, history)
        principal, lineage = Principal(self.sender, "guest", self.audience), Lineage(self.id, self.agent_id)
        envelope = Envelope(self.key, self.address, principal, lineage, UserTurn())
        source_id = f"{API}:{self.token.id}:{self.id}" if self.token else f"{API}:{self.id}"
        inbox.add(db, inbox.new_row(envelope, source_id, message, run_id=self.id))

    def progress(self, db: Db) -> Progress:
        outcomes, is_over = db.all(_OUTCOME, id=self.id), not inbox.trigger_is_busy(db, self.id)
        posted = db.all(_POSTED, id=self.id)
        return Progress(
            outcomes[0] if outcomes else "cancelled" if is_over else None,
            is_over,
            run_rows.replies(db.all(_SAID, id=self.id)),
            # Not progress reports, nor requests for approval.
            [text for delivery_id, text in posted if text and delivery_id.startswith((outbox.OF_RUN, "result:"))],
            Usage(**dict(zip(_COUNTS, db.all(_USAGE, id=self.id)[0], strict=True))) if is_over else Usage(),
        )

    def discard(self, db: Db, config: Config) -> None:
        """Cancel the work of a one-off session and archive it, since nobody can come back to it."""
        if session := db.get(SessionRow, self.key):
            cancel(db, config, Selection(session_key=self.key, with_results=True))
            session.archive_at = now()


def cancel_requests(db: Db, config: Config, token_id: str) -> None:
    """Cancel what a token has asked for and is not done yet, children included."""

    def is_its(work: WorkRow) -> bool:
        source = InboxRow.source_id == f"{API}:{token_id}:{work.trigger_id}"
        return db.exec(select(InboxRow.id).where(source)).first() is not None

    cancel(db, config, Selection(is_its, with_results=True))
