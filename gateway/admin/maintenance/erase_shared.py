"""Erases one person from the conversations that they share with others: their words, and what was made from them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import filterfalse
from typing import Any

from sqlmodel import col, or_, select, update

from channels.types import DIRECT_TOPIC, Author
from gateway.admin.maintenance.quotations import QuotationMask
from gateway.admin.maintenance.removal import Removal
from gateway.agent.models import tokens
from gateway.agent.models.entries import AssistantMessage, Compaction, Entry, Header, Message, ToolResult, UserMessage
from gateway.agent.prompt import plain_name
from gateway.backends.workspace.folders import folder_name
from gateway.config import Config
from gateway.sessions.context import carried, forget, history, sources
from gateway.sessions.context.handoff import copies
from gateway.sessions.context.masks import arguments_text
from gateway.sessions.context.scrubbing import Scrubber
from gateway.store import inbox, releases
from gateway.store.database import Db
from gateway.store.envelope import UserTurn
from gateway.store.handoffs import HandoffRow
from gateway.store.jobs import FiringRow
from gateway.store.search import search_index
from gateway.store.speakers import SpeakerRow, checksum
from gateway.store.tables import CHAT_KINDS, ArrivalRow, EntryRow, GroupHistoryRow, InboxRow, OutboxRow, RunRow
from gateway.store.tasks import BatchRow, TaskRow

ERASED = "erased"
BLANK = UserMessage(content=QuotationMask.mark)
_WRITING_TOOLS = ("memory_write", "write", "edit", "pin")
_MIN_DIGEST_TOKENS = 300
_MARKUP = re.compile(r"(?m)^(?:</?data\b.*|\[(?:Attached: |Page \d|\d+ more ).*)$")


def blank(removal: Removal, config: Config, sender: str, own_audiences: list[str]) -> None:
    """Blank the person's words in every shared audience, and take their id off the work that they started there."""
    db = removal.db
    heard = select(ArrivalRow.channel, ArrivalRow.chat).where(ArrivalRow.sender == sender)
    named = select(SpeakerRow.channel, SpeakerRow.chat).where(SpeakerRow.sender == sender)
    asked = select(InboxRow.channel, InboxRow.chat).where(InboxRow.sender == sender)
    asked = asked.where(col(InboxRow.audience).not_in(own_audiences))
    names = _names(db, InboxRow.sender == sender)
    names.update(db.exec(select(SpeakerRow.name).where(SpeakerRow.sender == sender)))
    may_have_spoken = or_(  # not in other people's direct topics
        ~col(InboxRow.audience).contains(f":thread:{DIRECT_TOPIC}"),
        InboxRow.sender == sender,
        col(InboxRow.thread).in_(select(ArrivalRow.thread).where(ArrivalRow.sender == sender)),
    )
    audiences, overheard = set[str](), list[str]()
    for channel, chat in {*db.exec(heard.distinct()), *db.exec(named.distinct()), *db.exec(asked.distinct())}:
        here = (InboxRow.channel == channel, InboxRow.chat == chat, may_have_spoken)
        audiences.update(db.exec(select(InboxRow.audience).where(*here).distinct()))
        in_chat = (GroupHistoryRow.channel == channel, GroupHistoryRow.chat == chat)
        by_name = col(GroupHistoryRow.sender).is_(None) & col(GroupHistoryRow.name).in_(names)
        theirs = (*in_chat, or_(GroupHistoryRow.sender == sender, by_name))
        overheard += db.exec(select(GroupHistoryRow.text).where(*theirs))
        removal.delete("overheard lines", GroupHistoryRow, *theirs)
    for audience in audiences.difference(own_audiences):
        _SharedAudience(removal, config, sender, audience, names, overheard).blank()
    removal.delete("names", SpeakerRow, SpeakerRow.sender == sender)
    for table in (InboxRow, RunRow, TaskRow, BatchRow):
        for work in db.exec(select(table).where(table.sender == sender)).all():
            origin = work.origin and replace(work.origin, author=Author(ERASED, ERASED))
            work.sqlmodel_update({"sender": ERASED, "origin": origin})


def blank_worlds(removal: Removal, config: Config, sender: str, own_audiences: list[str]) -> None:
    """Mask the world updates that the person's runs sent, and the lines of a snapshot that repeat those."""
    db, runs = removal.db, select(RunRow.id).where(RunRow.sender == sender)
    theirs = or_(col(EntryRow.audience).in_(own_audiences), col(EntryRow.run_id).in_(runs))
    if sent := sources.sent_to_worlds(db, config, theirs):
        forget.from_worlds(db, config, QuotationMask(sent))


def _names(db: Db, *conditions: Any) -> set[str]:
    origins = db.exec(select(col(InboxRow.origin)).where(*conditions).distinct())
    return {origin.author.name for origin in origins if origin}


def _texts_of(message: Message) -> Iterator[str]:
    """Yield what a person wrote or attached, or had the agent write down."""
    if isinstance(message, UserMessage):
        yield _MARKUP.sub("", f"{message.content}\n{message.attached}")
    elif isinstance(message, AssistantMessage):
        yield from (arguments_text(call.arguments) for call in message.calls if call.name in _WRITING_TOOLS)


def _attached(row: InboxRow) -> set[str]:
    return sources.hashes_in(row.message) if isinstance(row.trigger, UserTurn) else set()


def _emptied(message: Message) -> Message:
    """Return the message without its content. Calls and results stay paired, so the conversation stays valid."""
    if isinstance(message, UserMessage):
        return BLANK
    if isinstance(message, ToolResult):
        return ToolResult(call_id=message.call_id, name=message.name, content=BLANK.content)
    calls = tuple(call.model_copy(update={"arguments": "{}"}) for call in message.calls)
    return AssistantMessage(content=BLANK.content, calls=calls, model=message.model, usage=message.usage)


class _SharedAudience:
    """Erases the person from one audience in which others speak too."""

    def __init__(
        self, removal: Removal, config: Config, sender: str, audience: str, names: set[str], overheard: list[str]
    ) -> None:
        self._removal, self._db, self._config = removal, removal.db, config
        self._sender, self._audience = sender, audience
        db, here = removal.db, InboxRow.audience == audience
        self._rows = db.exec(select(InboxRow).where(here)).all()
        self._entries = db.exec(select(EntryRow).where(EntryRow.audience == audience).order_by(col(EntryRow.id))).all()
        mine = [row for row in self._rows if row.sender == sender]
        self._runs = set(db.exec(select(RunRow.id).where(RunRow.audience == audience, RunRow.sender == sender)))
        # Copies of a message keep its name and time. Two people may share both, and then both lose it.
        self._sent = {(row.message.name, row.message.sent_at) for row in mine if row.message.sent_at}
        self._notes = {row.message.content for row in mine if not row.message.sent_at and not row.from_person}
        chats = {(row.channel, row.chat) for row in self._rows}
        same_name = db.exec(select(SpeakerRow).where(col(SpeakerRow.name).in_(names)))
        speakers = [row for row in same_name if (row.channel, row.chat) in chats]
        namesakes = [row for row in speakers if row.sender != sender]
        self._namesakes_lines = {row.line for row in namesakes} - {row.line for row in speakers if row.sender == sender}
        other_names = _names(db, here, InboxRow.sender != sender) | {row.name for row in namesakes}
        others = [plain_name(name) for name in other_names]
        self._names = {name for name in names if plain_name(name) not in others}
        any_name = "|".join(re.escape(plain_name(name)) for name in names) or "(?!)"
        self._quoted = re.compile(rf"(?m)^(?:{any_name})(?: on \d{{4}}-\d\d-\d\d)?: (.*(?:\n  .*)*)")
        distinct = [name for name in map(plain_name, self._names) if not any(name in other for other in others)]
        self._other_files = {each for row in self._rows if row.sender != sender for each in _attached(row)}
        self._their_files = {each for row in mine for each in _attached(row)} - self._other_files
        said = [*overheard, *(text for row in mine for text in _texts_of(row.message))]
        self._mask = self._build_mask(said, [*distinct, *self._their_files])

    def _build_mask(self, theirs: list[str], names: list[str]) -> QuotationMask:
        others: list[str] = []
        for row in self._entries:
            if not isinstance(entry := row.entry, Message):
                continue
            if self._is_theirs(entry) or (row.run_id in self._runs and not isinstance(entry, UserMessage)):
                theirs += _texts_of(entry)
            elif isinstance(entry, UserMessage) and not entry.note and entry.sent_at:
                others += _texts_of(entry)
            if isinstance(entry, UserMessage):
                theirs += self._quotes(entry.preface)
        return QuotationMask(theirs, others, names)

    def _is_theirs(self, message: Message) -> bool:
        return isinstance(message, UserMessage) and (
            (message.name, message.sent_at) in self._sent
            or message.name in self._names
            or (message.sent_at is None and message.content in self._notes)
        )

    def blank(self) -> None:
        db, removal, sessions = self._db, self._removal, inbox.all_sessions(self._db, audience=self._audience)
        self._drop_handoffs()
        conversations: dict[str, list[EntryRow]] = {}
        for row in self._entries:
            conversations.setdefault(row.session_id, []).append(row)
        for rows in conversations.values():
            self._blank_conversation(rows)
        self._blank_records()
        folder, documents = forget.files_of(db, self._config, self._audience)
        # A child, job or side session that only ever worked for them goes whole.
        shared = {row.session_key for row in self._rows if row.sender != self._sender}
        for session in sessions:
            releases.request(db, session.key)
            if session.key not in shared and (session.is_side or session.kind not in CHAT_KINDS):
                removal.delete_entries(EntryRow.session_key == session.key)
                removal.paths += folder.glob(f"*/scratch/{folder_name(session.key)}")
        scrubber = Scrubber(self._mask, to_delete=self._their_files, to_keep=self._other_files)
        removal.scrubs.append((scrubber, folder, documents))
        removal.counts["shared chats whose files lose what is theirs"] += folder.exists()
        if not removal.is_trial:
            search_index.remove_memory(db, self._audience, self._mask.is_in)
        forget.restart_runs(db, [session.key for session in sessions])

    def _drop_handoffs(self) -> None:
        """Delete the handoffs made after the person spoke, since a handoff retells a conversation in other words."""
        db, first = self._db, {}
        for row in reversed(self._entries):
            if isinstance(entry := row.entry, UserMessage) and self._is_from_them(entry):
                first[row.session_key] = row.created_at
        to_delete = []
        for handoff in db.exec(select(HandoffRow).where(HandoffRow.audience == self._audience)).all():
            since = first.get(handoff.session_key)
            if handoff.person == self._sender or (since and since <= handoff.created_at):
                to_delete.append(handoff.id)
                self._removal.delete_outbox(col(OutboxRow.delivery_id).startswith(f"handoff:{handoff.id}"))
                if handoff.in_workspace:
                    self._removal.paths += filter(None, [copies.as_made(db, self._config, handoff)])
        self._removal.delete_handoffs(col(HandoffRow.id).in_(to_delete))
        pickups = {row.run_id for row in self._rows if row.picks_up in to_delete}
        picked_up = (row.entry for row in self._entries if row.run_id and row.run_id in pickups)
        self._notes.update(entry.content for entry in picked_up if isinstance(entry, UserMessage))

    def _is_from_them(self, message: UserMessage) -> bool:
        return self._is_theirs(message) or bool(self._quotes(message.preface))

    def _blank_conversation(self, rows: Sequence[EntryRow]) -> None:
        has_spoken, so_far, changed = False, list[Message](), list[EntryRow]()
        runs = set(self._runs)
        for row in rows:
            entry: Entry = row.entry
            if isinstance(entry, Compaction):
                # Their messages may have been pruned, and be left only in the summary.
                has_spoken |= bool(self._sent) and (row is rows[0] or rows[0].kind == "header") and not so_far
                entry = self._compaction(entry, so_far, has_spoken)
            elif isinstance(entry, Header):
                entry = entry.model_copy(update={"system": self._mask.apply(entry.system)})
            elif isinstance(entry, Message):
                if row.run_id and self._reads_their_file(entry):  # the rest of that run is made from it
                    runs.add(row.run_id)
                is_theirs = row.run_id in runs and not isinstance(entry, UserMessage)
                has_spoken |= is_theirs or (isinstance(entry, UserMessage) and self._is_from_them(entry))
                so_far.append(entry := self._message(entry, is_theirs))
            if entry != row.entry:
                is_indexed = isinstance(entry, UserMessage | AssistantMessage)
                changed += [row] if is_indexed and entry.content != row.entry.content else []  # type: ignore[union-attr]
                row.entry = entry
                self._removal.counts["entries in shared conversations, blanked"] += 1
        self._removal.unindex(row.id for row in changed)

    def _message(self, message: Message, is_theirs: bool) -> Message:
        if is_theirs or self._is_theirs(message):
            self._their_files |= sources.hashes_in(message) - self._other_files
            return _emptied(message)
        if isinstance(message, UserMessage) and message.sent_at and not message.note:  # somebody else's own words
            stamp, line_end, quoted = message.preface.partition("\n")
            return message.model_copy(update={"preface": stamp + line_end + self._without(quoted)})
        message = message.model_copy(update={"content": self._without_quotes(message.content)})
        return self._mask.apply_to_message(message)

    def _without(self, text: str) -> str:
        return self._mask.apply(self._without_quotes(text))

    def _quotes(self, text: str) -> list[str]:
        """Return the lines quoted under the person's name, except those known to be a namesake's."""
        return [line for line in self._quoted.findall(text) if checksum(line) not in self._namesakes_lines]

    def _without_quotes(self, text: str) -> str:
        return self._quoted.sub(lambda quote: BLANK.content if self._quotes(quote[0]) else quote[0], text)

    def _compaction(self, compaction: Compaction, before: Sequence[Message], has_spoken: bool) -> Compaction:
        """Blank a compaction. Its summary may retell the person's words, so a digest of the others' replaces it."""
        summary, kept = self._without(compaction.summary), list[Message]()
        size = max(tokens.of_text(compaction.summary), _MIN_DIGEST_TOKENS)
        if is_replaced := has_spoken and bool(compaction.summary):
            summary = history.digest("", [each for each in before[-400:] if each.content != BLANK.content], size)
        # A copy has no run. An answer belongs to the request before it, and one without a request may be theirs.
        answers_them = has_spoken
        for message in compaction.kept:
            if history.is_summary(message) and is_replaced:
                kept.append(carried.summary_message(summary, "", size + carried.WORDING_TOKENS))
                continue
            if isinstance(message, UserMessage) and not message.note:
                answers_them = self._is_theirs(message)
            answers_them |= self._reads_their_file(message)
            kept.append(self._message(message, answers_them and not isinstance(message, UserMessage)))
        read = tuple(filterfalse(self._is_their_file, compaction.files_read))
        written = tuple(filterfalse(self._is_their_file, compaction.files_written))
        changes = {"summary": summary, "kept": tuple(kept), "files_read": read, "files_written": written}
        return compaction.model_copy(update=changes)

    def _reads_their_file(self, message: Message) -> bool:
        return isinstance(message, ToolResult) and any(map(self._is_their_file, message.files_read))

    def _is_their_file(self, path: str) -> bool:
        return any(start in path for start in self._their_files)

    def _blank_records(self) -> None:
        db = self._db
        for row in self._rows:
            if row.sender == self._sender and row.kind != "forget":
                row.message, row.attachments, row.call, row.fallback = BLANK, (), None, ""
            elif row.kind != "forget":
                row.message = self._message(row.message, is_theirs=False)  # type: ignore[assignment]
                row.fallback = self._mask.apply(row.fallback)
        for task in db.exec(select(TaskRow).where(TaskRow.audience == self._audience, TaskRow.sender == self._sender)):
            task.label = task.text = task.result = BLANK.content
        db.exec(update(FiringRow).where(col(FiringRow.run_id).in_(self._runs)).values(detail=""))
        forget.from_records(db, self._audience, self._mask)
