"""Filling a store with a past, quickly. One real turn is the pattern for the rows that every turn leaves."""

from datetime import timedelta

from sqlalchemy import insert, select

from benchmarks.search_speed import rng, words
from gateway.agent.models import tokens
from gateway.agent.models.entries import AssistantMessage, Compaction, Flush, UserMessage
from gateway.agent.prompt import latest_header
from gateway.agent.sizes import Sizes
from gateway.sessions.context import carried
from gateway.store import transcript
from gateway.store.tables import ArrivalRow, CallRow, InboxRow, OutboxRow, RunRow, SessionRow, new_id
from gateway.util.clock import now

PAST = timedelta(days=30)
_FIRST_CHAT = 7_000_000
_ROWS_AT_ONCE = 2000


def question():
    return words(rng.randint(3, 20))


def _talk(at):
    return UserMessage(content=question(), name="Ada", sent_at=at), AssistantMessage(content=words(rng.randint(5, 80)))


def _size(messages):
    return sum(map(tokens.of_message, messages))


class History:
    """The store holds exactly one turn, in a direct chat."""

    def __init__(self, db, config):
        self._db = db
        self._patterns = {
            table: dict(db.exec(select(table.__table__)).mappings().one())
            for table in (ArrivalRow, InboxRow, RunRow, CallRow, OutboxRow)
        }
        self._rows = {table: [] for table in self._patterns}
        self._chat = self._patterns[RunRow]["chat"]
        self._session = db.get_one(SessionRow, self._patterns[RunRow]["session_key"])
        self._header = latest_header(transcript.conversation(db, self._session))
        self._sizes = Sizes(config.default_agent.compaction, None, tokens.of_header(self._header))

    def add_chats(self, count):
        """Other people's, with one turn each."""
        for number in range(count):
            chat, at = str(_FIRST_CHAT + number), now() - PAST * (1 - number / count)
            names = {name: getattr(self._session, name).replace(self._chat, chat) for name in ("key", "audience")}
            session = SessionRow(**self._session.model_dump(exclude={"session_id"}) | names)
            self._db.add(session)
            rows = [transcript.new_row(session, None, self._header), *self._turn(session, chat, _talk(at))]
            transcript.append_rows(self._db, session, rows)
        self._insert_rows()

    def add_records(self, count):
        """The rows that so many turns leave, without their entries."""
        for number in range(count):
            if number % 1000 == 0:
                talk = _talk(now() - PAST * (1 - number / count))
            self._turn(self._session, str(_FIRST_CHAT + number % 1000), talk)
        self._insert_rows()

    def add_entries(self, count, *, full_view=False):
        """It is compacted whenever it reaches the default threshold, and ends with a compaction.

        With `full_view`, it then goes on until the next one is not far off.
        """
        rows, view, size, written = [], [], 0, 0
        while written < count:
            talk = _talk(now() - PAST * (1 - written / count))
            rows += self._turn(self._session, self._chat, talk)
            view, size, written = [*view, *talk], size + _size(talk), written + len(talk)
            if size > self._sizes.room or written >= count:
                view = self._recent(view)
                size = _size(view)
                transcript.append_rows(self._db, self._session, [*rows, *self._compaction(view)])
                rows = []
        while full_view and size < 0.85 * self._sizes.room:
            rows += self._turn(self._session, self._chat, talk := _talk(now()))
            size += _size(talk)
        transcript.append_rows(self._db, self._session, rows)
        self._insert_rows()

    def _recent(self, view):
        start = len(view)
        while start and _size(view[start:]) < self._sizes.keep:
            start -= 2
        return view[start:]

    def _compaction(self, kept):
        summary = words(400)
        kept = (carried.summary_message(summary, "", self._sizes.summary), *kept)
        compaction = Compaction(summary=summary, kept=kept, tokens=self._sizes.header + _size(kept))
        return [transcript.new_row(self._session, None, entry) for entry in (Flush(), compaction, self._header)]

    def _turn(self, session, chat, talk):
        """Keeps the turn's other rows for later, and returns its entries."""
        (asked, said), run_id = talk, new_id()
        names = {"session_key": session.key, "chat_key": session.key, "session_id": session.session_id}
        names |= {"audience": session.audience, "chat": chat, "sender": f"telegram:{chat}", "origin": None}
        names |= {"run_id": run_id, "trigger_id": new_id(), "source_id": f"telegram:{run_id}", "key": new_id()}
        names |= {"delivery_id": f"reply:{run_id}", "message": asked, "text": said.content}
        names |= dict.fromkeys(("created_at", "started_at", "ended_at", "sent_at", "due_at"), asked.sent_at)
        names["day"] = asked.sent_at.date().isoformat()
        for table, pattern in self._patterns.items():
            row = {name: names.get(name, value) for name, value in pattern.items() if name != "id"}
            self._rows[table].append(row | ({"id": run_id} if table is RunRow else {}))
        if len(self._rows[RunRow]) >= _ROWS_AT_ONCE:
            self._insert_rows()
        return [transcript.new_row(session, run_id, entry) for entry in talk]

    def _insert_rows(self):
        for table, rows in self._rows.items():
            if rows:
                self._db.connection().execute(insert(table.__table__), rows)
                rows.clear()
