"""Erases one person from the conversations that they share with others: their words, and what was made from them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from typing import Any

from sqlalchemy import bindparam
from sqlmodel import col, or_, select, update

from channels.types import DIRECT_TOPIC, Author
from gateway.admin.maintenance.removal import Removal
from gateway.agent.models import tokens
from gateway.agent.models.entries import AssistantMessage, Compaction, Entry, Header, Message, ToolResult, UserMessage
from gateway.agent.prompt import plain_name
from gateway.backends.workspace.folders import folder_name
from gateway.config import Config
from gateway.sessions.context import carried, forget, history, sources
from gateway.sessions.context.handoff import copies
from gateway.sessions.context.masks import QuotationMask, arguments_text
from gateway.sessions.context.scrubbing import Scrubber
from gateway.sessions.runs import worlds
from gateway.store import bulk, inbox, releases
from gateway.store.database import Db
from gateway.store.envelope import UserTurn
from gateway.store.handoffs import HandoffRow
from gateway.store.jobs import FiringRow
from gateway.store.search import memory_index
from gateway.store.speakers import SpeakerRow, checksum
from gateway.store.tables import CHAT_KINDS, ArrivalRow, EntryRow, GroupHistoryRow, InboxRow, OutboxRow, RunRow
from gateway.store.tasks import BatchRow, TaskRow

ERASED = "erased"
BLANK = UserMessage(content=QuotationMask.mark)
_WRITING_TOOLS = ("memory_write", "write", "edit", "pin")
_MIN_DIGEST_TOKENS = 300
_SET_ENTRY = update(EntryRow).where(col(EntryRow.id) == bindparam("entry_id"))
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
        for work in removal.each(table, table.sender == sender, col(table.audience).not_in(own_audiences)):
            origin = work.origin and replace(work.origin, author=Author(ERASED, ERASED))
            work.sqlmodel_update({"sender": ERASED, "origin": origin})


def blank_worlds(removal: Removal, config: Config, sender: str, own_audiences: list[str]) -> None:
    """Mask the world updates that the person's runs sent, and the lines of a snapshot that repeat those."""
    db, runs = removal.db, select(RunRow.id).where(RunRow.sender == sender)
    theirs = or_(col(EntryRow.audience).in_(own_audiences), col(EntryRow.run_id).in_(runs))
    declared = {world.key for world in config.worlds}
    if sent := sources.sent_to_worlds(db, declared, theirs):
        with removal.write() as writer:
            forget.from_worlds(writer, declared, QuotationMask(sent))
    for audience in db.exec(select(RunRow.audience).where(RunRow.sender == sender).distinct()).all():
        for world in inbox.worlds_of(db, audience):
            if sent := sources.sent_to_worlds(db, {worlds.name_of(world.key)}, theirs, EntryRow.audience == audience):
                with removal.write() as writer:
                    forget.from_worlds(writer, {world.key}, QuotationMask(sent))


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
    calls = message.with_arguments(lambda _: "{}").calls
    return AssistantMessage.of(BLANK.content, calls, model=message.model, usage=message.usage)


def _record_of(row: InboxRow) -> dict[str, Any]:
    return {"message": row.message, "fallback": row.fallback}


def _indexed_text(entry: Entry) -> str:
    return entry.content if isinstance(entry, UserMessage | AssistantMessage) else ""


@dataclass
class _Conversation:
    """What is known of a conversation, up to the entry that is being blanked."""

    first: EntryRow
    runs: set[str]
    has_spoken: bool = False
    so_far: list[Message] = field(default_factory=list)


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
        for entry in self._entries:  # or one that was changed would be read again as it was
            db.expunge(entry)
        self._conversations: dict[str, _Conversation] = {}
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
        self._sent_earlier = re.compile(rf"(?ms)^<data [^\n]*\n(?:{any_name}): {re.escape(sources.SENT_EARLIER)}$.*")
        halves = [self._split(row.message) for row in self._rows if row.sender != sender and _attached(row)]
        self._other_files = {each for own, _ in halves for each in sources.hashes_in(own)}
        self._their_files = {each for row in mine for each in _attached(row)}
        self._their_files.update(*(sources.hashes_in(theirs) for _, theirs in halves))
        self._their_files -= self._other_files
        their_messages = [*(row.message for row in mine), *(theirs for _, theirs in halves)]
        said = [*overheard, *(text for message in their_messages for text in _texts_of(message))]
        self._mask = self._build_mask(said, [*distinct, *self._their_files])

    def _split(self, message: UserMessage) -> tuple[UserMessage, UserMessage]:
        """Return somebody else's message without the person's files that it replied to, and those files."""
        if not (found := self._sent_earlier.search(message.attached)):
            return message, UserMessage(content="")
        own = message.model_copy(update={"attached": message.attached[: found.start()], "images": ()})
        return own, UserMessage(content="", attached=found[0])

    def _build_mask(self, theirs: list[str], names: list[str]) -> QuotationMask:
        others: list[str] = []
        for row in self._entries:
            if not isinstance(entry := row.entry, Message):
                continue
            if self._is_theirs(entry) or (row.run_id in self._runs and not isinstance(entry, UserMessage)):
                theirs += _texts_of(entry)
            elif isinstance(entry, UserMessage) and not entry.note and entry.sent_at:
                others += _texts_of(self._split(entry)[0])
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
        """Blank the files and then the newest entries first, so that a second attempt finds what it goes by."""
        db, removal, sessions = self._db, self._removal, inbox.all_sessions(self._db, audience=self._audience)
        handoffs, changes = self._handoffs_to_drop(), self._changes(self._entries)
        others = {row.id for row in self._rows if row.sender != self._sender and self._record(row) != _record_of(row)}
        folder, documents = forget.files_of(db, self._config, self._audience)
        scrubber = Scrubber(self._mask, to_delete=self._their_files, to_keep=self._other_files)
        removal.scrubs.append((scrubber, folder, documents))
        removal.counts["shared chats whose files lose what is theirs"] += folder.exists()
        # A child, job or side session that only ever worked for them goes whole.
        shared = {row.session_key for row in self._rows if row.sender != self._sender}
        theirs = [s.key for s in sessions if s.key not in shared and (s.is_side or s.kind not in CHAT_KINDS)]
        removal.paths += [path for key in theirs for path in folder.glob(f"*/scratch/{folder_name(key)}")]
        if removal.steps:
            removal.change_files()
        self._save(changes)
        with removal.write() as writer:
            last = max((row.id or 0 for row in self._entries), default=0)
            since = select(EntryRow).where(col(EntryRow.id) > last, EntryRow.audience == self._audience)
            self._save(self._changes(writer.exec(since.order_by(col(EntryRow.id))).all()))
            self._blank_records(writer)
            for session in sessions:
                releases.request(writer, session.key)
            forget.restart_runs(writer, [session.key for session in sessions])
        for handoff_id in handoffs:
            removal.delete_outbox(col(OutboxRow.delivery_id).startswith(f"handoff:{handoff_id}"))
        removal.delete_handoffs(col(HandoffRow.id).in_(handoffs))
        for key in theirs:
            removal.delete_entries(EntryRow.session_key == key)
        self._unindex_memory()
        own = {row.id for row in self._rows if row.sender == self._sender}
        for ids in bulk.batches([*others, *own]):
            for row in removal.each(InboxRow, col(InboxRow.id).in_(ids)):
                row.sqlmodel_update(self._record(row))

    def _unindex_memory(self) -> None:
        while not self._removal.is_trial:
            with suppress(memory_index.Overtaken):
                for agent_id, steps in memory_index.removal_plans(self._db, self._audience, self._mask.is_in).items():
                    for batch in memory_index.batches(steps):
                        with self._removal.write() as writer:
                            memory_index.apply(writer, self._audience, agent_id, batch)
                return

    def _handoffs_to_drop(self) -> list[str]:
        """Find the handoffs made after the person spoke, since a handoff retells a conversation in other words."""
        db, first = self._db, {}
        for row in reversed(self._entries):
            if isinstance(entry := row.entry, UserMessage) and self._is_from_them(entry):
                first[row.session_key] = row.created_at
        to_delete = []
        for handoff in db.exec(select(HandoffRow).where(HandoffRow.audience == self._audience)).all():
            since = first.get(handoff.session_key)
            if handoff.person == self._sender or (since and since <= handoff.created_at):
                to_delete.append(handoff.id)
                if handoff.in_workspace:
                    self._removal.paths += filter(None, [copies.as_made(db, self._config, handoff)])
        pickups = {row.run_id for row in self._rows if row.picks_up in to_delete}
        picked_up = (row.entry for row in self._entries if row.run_id and row.run_id in pickups)
        self._notes.update(entry.content for entry in picked_up if isinstance(entry, UserMessage))
        return to_delete

    def _is_from_them(self, message: UserMessage) -> bool:
        return self._is_theirs(message) or bool(self._quotes(message.preface))

    def _changes(self, rows: Sequence[EntryRow]) -> dict[int, tuple[Entry, Entry]]:
        """Return the old and the new form of each entry that changes. A later call goes on with later entries."""
        changes = {}
        for row in rows:
            if row.session_id not in self._conversations:
                self._conversations[row.session_id] = _Conversation(row, set(self._runs))
            if (entry := self._entry(row, self._conversations[row.session_id])) != row.entry:
                changes[row.id or 0] = row.entry, entry
        return changes

    def _entry(self, row: EntryRow, talk: _Conversation) -> Entry:
        entry: Entry = row.entry
        if isinstance(entry, Compaction):
            # Their messages may have been pruned, and be left only in the summary.
            talk.has_spoken |= (
                bool(self._sent) and (row is talk.first or talk.first.kind == "header") and not talk.so_far
            )
            return self._compaction(entry, talk.so_far, talk.has_spoken)
        if isinstance(entry, Header):
            return entry.model_copy(update={"system": self._mask.apply(entry.system)})
        if isinstance(entry, Message):
            if row.run_id and self._reads_their_file(entry):  # the rest of that run is made from it
                talk.runs.add(row.run_id)
            is_theirs = row.run_id in talk.runs and not isinstance(entry, UserMessage)
            talk.has_spoken |= is_theirs or (isinstance(entry, UserMessage) and self._is_from_them(entry))
            talk.so_far.append(entry := self._message(entry, is_theirs))
        return entry

    def _save(self, changes: dict[int, tuple[Entry, Entry]]) -> None:
        removal = self._removal
        removal.counts["entries in shared conversations, blanked"] += len(changes)
        for ids in removal.by_size(sorted(changes, reverse=True)):
            for id in ids:
                removal.db.run(_SET_ENTRY, entry_id=id, entry=changes[id][1])
            removal.unindex([id for id in ids if _indexed_text(changes[id][0]) != _indexed_text(changes[id][1])])

    def _message(self, message: Message, is_theirs: bool) -> Message:
        if is_theirs or self._is_theirs(message):
            self._their_files |= sources.hashes_in(message) - self._other_files
            return _emptied(message)
        if isinstance(message, UserMessage) and message.sent_at and not message.note:  # somebody else's own words
            stamp, line_end, quoted = message.preface.partition("\n")
            return self._split(message)[0].model_copy(update={"preface": stamp + line_end + self._without(quoted)})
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

    def _record(self, row: InboxRow) -> dict[str, Any]:
        """Return what an inbox row is to hold."""
        if row.kind == "forget":
            return _record_of(row)
        if row.sender == self._sender:
            return {"message": BLANK, "attachments": (), "call": None, "fallback": ""}
        return {"message": self._message(row.message, is_theirs=False), "fallback": self._mask.apply(row.fallback)}

    def _blank_records(self, db: Db) -> None:
        for task in db.exec(select(TaskRow).where(TaskRow.audience == self._audience, TaskRow.sender == self._sender)):
            task.label = task.text = task.result = BLANK.content
        db.exec(update(FiringRow).where(col(FiringRow.run_id).in_(self._runs)).values(detail=""))
        forget.from_records(db, self._audience, self._mask)
