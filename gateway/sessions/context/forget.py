"""/forget: removes text from all that an agent can read. The raw transcript keeps it, and is read through a mask.

The store's part is done at the confirmation. That of the files and the search index is an inbox row of the kind
`forget`. Every session that is at work gets such a row too, so that all is gone through again once it has finished.
"""

import asyncio
import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from sqlalchemy import literal
from sqlmodel import col, func, select

from channels.types import DIRECT_TOPIC
from gateway.agent.models.entries import AssistantMessage, Compaction, Entry, Message, UserMessage
from gateway.agent.prompt import latest_header, messages_of
from gateway.agent.sizes import measure
from gateway.backends.workspace import instructions, memory
from gateway.backends.workspace.folders import AUDIENCES, folder_name, folders_for
from gateway.config import Config
from gateway.routing.formatting import counted
from gateway.sessions.context import history, recall, sources, titles
from gateway.sessions.context.handoff import copies
from gateway.sessions.context.masks import Mask, Phrase, arguments_text
from gateway.sessions.context.scrubbing import Scrubber
from gateway.sessions.runs.approvals import settle
from gateway.store import access, approvals, bulk, forgotten, inbox, jobs, outbox, search, states, tasks, transcript
from gateway.store.database import Db, Store, notify
from gateway.store.forgotten import ForgetRow
from gateway.store.handoffs import HandoffRow
from gateway.store.jobs import JobRow
from gateway.store.pins import PinRow
from gateway.store.search.memory_index import split_passages
from gateway.store.search.search_index import containing
from gateway.store.tables import EntryRow, GroupHistoryRow, InboxRow, SessionRow, WorkRow, new_id
from gateway.store.tasks import TaskRow
from gateway.util.clock import now
from gateway.util.secrets import Redactor

log = logging.getLogger(__name__)

_REPEAT = "forget:"
"""The prefix of the source id of a row that repeats the work, and sends no answer."""
_PENDING = select(InboxRow).where(InboxRow.state == literal("pending"), InboxRow.kind == "forget")


def view_without(entries: Sequence[Entry], needle: str) -> list[Entry]:
    """Return the entries to append to take the text out of the model's context. Empty if it isn't there."""
    mask = Phrase(needle)
    view, last = messages_of(entries), history.last_compaction(entries)
    kept, summary = list(map(mask.apply_to_message, view)), mask.apply(last.summary)
    if kept == view and summary == last.summary:
        return []
    for at in sources.behind(view, mask):
        if not isinstance(kept[at], AssistantMessage):
            kept[at] = kept[at].model_copy(update={"images": ()})
    read, written = (tuple(path for path in paths if not mask.is_in(path)) for paths in history.files_touched(entries))
    compaction = Compaction(
        how="forget",
        summary=summary,
        kept=tuple(kept),
        files_read=read,
        files_written=written,
        scale=measure(entries).scale,
    )
    return [compaction, *filter(None, [latest_header(entries)])]


def waiting(db: Db, session_key: str) -> list[str]:
    """Return the texts that a run must not see: those forgotten while it worked, or still leaving the files."""

    def concerns(row: InboxRow) -> bool:
        is_here = row.audience == db.get_one(SessionRow, session_key).audience
        return row.session_key == session_key or (is_here and inbox.live_run(db, row.session_key) is None)

    return list(dict.fromkeys(row.message.content for row in db.all(_PENDING) if concerns(row)))


def from_view(db: Db, session: SessionRow, needle: str) -> None:
    """Take the text out of the context of a session that has no live run."""
    for entry in view_without(transcript.conversation(db, session), needle):
        transcript.append(db, session, None, entry)


def _memory_folders(config: Config, audience: str) -> dict[str, Path]:
    return {agent.id: folders_for(config, agent, audience, "").memory for agent in config.agents.list}


def from_index(db: Db, config: Config, audience: str, needle: str) -> None:
    """Bring the search index up to date and take the text out of it, in a store that nobody else is using."""
    redact = Redactor(config.secrets)
    for agent_id, folder in _memory_folders(config, audience).items():
        search.sync_memory(
            db, audience, agent_id, {name: redact(text) for name, text in memory.read_all(folder).items()}
        )
    search.forget(db, audience, needle)


async def _from_index_in_steps(store: Store, config: Config, audience: str, needle: str) -> None:
    redact, folders, pace = Redactor(config.secrets), _memory_folders(config, audience), bulk.Pace(store)
    for agent_id in await asyncio.to_thread(lambda: [id for id, folder in folders.items() if folder.exists()]):
        await recall.index_files(store, audience, agent_id, folders[agent_id], redact)
    sizes = await bulk.scan(store, lambda db: {id: len(text) for id, text in containing(db, audience, needle)})
    for ids in bulk.batches(sizes, sizes.__getitem__):
        async with pace.step():
            await store.write(search.forget, audience, needle, ids)


def _pins(db: Db, audience: str, mask: Mask) -> list[PinRow]:
    return [pin for pin in db.exec(select(PinRow).where(PinRow.audience == audience)) if mask.is_in(pin.text)]


def _jobs(db: Db, audience: str, mask: Mask) -> list[JobRow]:
    """Return the matching jobs that were made in a chat. The others' words are the owner's settings."""
    made = jobs.where(db, JobRow.audience == audience, JobRow.source == "chat")
    return [job for job in made if mask.is_in(job.settings.message or job.settings.text or "")]


def count_matches(db: Db, config: Config, audience: str, needle: str) -> dict[str, int]:
    mask, redact, wanted = Phrase(needle), Redactor(config.secrets), forgotten.folded(needle)
    texts = (
        redact(text)
        for folder in _memory_folders(config, audience).values()
        for text in memory.read_all(folder).values()
    )
    noted = sum(wanted in forgotten.folded(passage) for text in texts for passage in split_passages(text))
    return {
        "passage": noted + search.count_containing(db, audience, needle),
        "pin": len(_pins(db, audience, mask)),
        "job": len(_jobs(db, audience, mask)),
    }


def begin(db: Db, config: Config, session: SessionRow, command: InboxRow, request: ForgetRow) -> None:
    """Remove the text from the store, and queue its removal from the files. The answer is sent after that."""
    request.confirmed_at = now()
    at_work = from_store(db, config, request)
    for each in inbox.all_sessions(db, audience=request.audience):
        if each not in at_work:  # its commands' output, its /tmp and its open pages may hold the text
            notify(db, "release", each.key)
    if session in at_work:  # the files are not to wait for it
        session = SessionRow(
            key=f"forget:{new_id()}", agent_id=session.agent_id, kind="forget", audience=session.audience
        )
        session.archive_at = now()
        db.add(session)
    _queue(db, command, session, request.text, command.source_id)
    for each in at_work:
        _queue(db, command, each, request.text, _REPEAT + new_id())


def _queue(db: Db, command: WorkRow, session: SessionRow, needle: str, source_id: str) -> None:
    envelope = replace(command.envelope, session_key=session.key)
    inbox.add(db, inbox.new_row(envelope, source_id, UserMessage(content=needle), kind="forget"))


def from_store(db: Db, config: Config, request: ForgetRow) -> list[SessionRow]:
    """Remove the text from the store, which is safe to repeat. Returns the busy sessions, left to their runs."""
    audience, mask = request.audience, Phrase(request.text)
    thread = unquote(audience.partition(":thread:")[2])
    is_a_guests_own = audience.startswith(("direct:", "api:")) or thread.startswith(DIRECT_TOPIC)
    for pin in _pins(db, audience, mask):
        if pin.sender == request.sender or not is_a_guests_own:  # or it is the owner's
            db.delete(pin)
    if audience.startswith("group:"):
        channel, chat = audience.split(":")[1:3]
        in_chat = col(GroupHistoryRow.chat).in_(access.with_other_ids(db, unquote(chat)))
        for said in db.exec(select(GroupHistoryRow).where(GroupHistoryRow.channel == channel, in_chat)):
            if not thread or said.thread == thread:
                said.text, said.whole = mask.apply(said.text), None
    for job in _jobs(db, audience, mask):
        name = "message" if job.settings.message else "text"
        left = mask.remove_from(getattr(job.settings, name)).strip()
        job.written = job.settings.model_copy(update={name: left or mask.mark}).model_dump_json(exclude_defaults=True)
        if not left:
            job.paused, job.paused_because = True, "its words were forgotten"
    for approval in approvals.waiting(db, approvals.ApprovalRow.audience == audience):
        if mask.is_in(arguments_text(approval.call.arguments)):  # or approving it would bring the text back
            settle(db, approval, "denied", request.sender)
    from_records(db, audience, mask)
    titles.from_state(db, config, audience, mask)
    from_worlds(db, {world.key for world in inbox.worlds_of(db, audience)}, mask)
    declared = {world.key for world in config.worlds}
    # Only the owner takes lines out of a world that others put there.
    if audience == "owner":
        from_worlds(db, declared, mask)
    elif sent := list(filter(mask.is_in, sources.sent_to_worlds(db, declared, EntryRow.audience == audience))):
        from_worlds(db, declared, Phrase(*sent))
    at_work = []
    for session in inbox.all_sessions(db, audience=audience):
        pending = inbox.in_state(db, session.key, "pending")
        for row in pending:
            if row.kind == "note" or (row.kind == "message" and not row.from_person):
                row.message, row.fallback = mask.apply_to_message(row.message), mask.apply(row.fallback)
        if inbox.live_run(db, session.key) or any(row.kind == "message" for row in pending):
            at_work.append(session)
        else:
            from_view(db, session, request.text)
    return at_work


def from_worlds(db: Db, keys: set[str], mask: Mask) -> None:
    """Mask the worlds' transcripts in place, since they are state and nobody's record."""
    for row in db.exec(select(EntryRow).where(col(EntryRow.session_key).in_(keys))).all():
        if isinstance(entry := row.entry, Compaction):
            kept = tuple(map(mask.apply_to_message, entry.kept))
            row.entry = entry.model_copy(update={"summary": mask.apply(entry.summary), "kept": kept})
        elif isinstance(entry, Message):
            row.entry = mask.apply_to_message(entry)
    restart_runs(db, keys)


def restart_runs(db: Db, session_keys: Iterable[str]) -> None:
    """Make these sessions' runs, which hold their transcripts in memory, resume from the stored entries."""
    for key in session_keys:
        if (run := inbox.live_run(db, key)) and run.state == "running":
            db.get_one(SessionRow, key).epoch += 1
            notify(db, "session", key)


def from_records(db: Db, audience: str, mask: Mask) -> None:
    """Mask an audience's tasks, its jobs' last output and its stored handoffs."""
    for task in tasks.where(db, TaskRow.audience == audience):
        task.label, task.text, task.result = map(mask.apply, (task.label, task.text, task.result))
    for job in jobs.where(db, JobRow.audience == audience):
        job.last_output = mask.apply(job.last_output)
    for handoff in db.exec(select(HandoffRow).where(HandoffRow.audience == audience)):
        handoff.text = mask.apply(handoff.text)
        handoff.files = {name: mask.apply(text) for name, text in handoff.files.items()}


def files_of(db: Db, config: Config, audience: str) -> tuple[Path, list[Path]]:
    """Return an audience's folder, and the handoff documents that it has elsewhere."""
    made = db.exec(select(HandoffRow).where(HandoffRow.audience == audience)).all()
    documents = (copies.as_made(db, config, handoff) for handoff in made)
    return config.state_dir / AUDIENCES / folder_name(audience), list(filter(None, documents))


def from_files(store: Store, config: Config, audience: str, needle: str) -> Scrubber:
    """Remove the text from memory, private workspaces, scratch folders and handoff documents. This blocks."""
    mask = Phrase(needle)
    with store.transaction(write=False) as db:
        scrubber = Scrubber(mask, suspect=sources.hashes_behind(db, audience, mask))
        folder, documents = files_of(db, config, audience)
    scrubber.scrub(folder, documents)
    return scrubber


async def finish(store: Store, config: Config, row: InboxRow) -> None:
    """Carry out an inbox row of the kind `forget`, and wake its session again."""
    scrubber = await asyncio.to_thread(from_files, store, config, row.audience, row.message.content)
    for failure in scrubber.failed:
        log.warning("%s: /forget could not change %s", row.audience, failure)
    await _from_index_in_steps(store, config, row.audience, row.message.content)
    is_instructed = row.audience == "owner" and await asyncio.to_thread(_is_instructed, config, row.message.content)
    await store.write(_close, config, row.id, _answer(scrubber, is_instructed))


def _is_instructed(config: Config, needle: str) -> bool:
    """Whether the owner's prompt still has the text, from the settings or a named workspace. This blocks."""
    return any(Phrase(needle).is_in(instructions.load(config, agent, "owner", None)) for agent in config.agents.list)


def _close(db: Db, config: Config, row_id: int | None, answer: str) -> None:
    row = db.get(InboxRow, row_id)
    if row is None or row.state == "done":
        return
    states.finish(db, row)
    needle, session = row.message.content, db.get_one(SessionRow, row.session_key)
    notify(db, "session", session.key)
    same = [request for request in forgotten.confirmed(db, row.audience) if request.text == needle]
    # Up to this time the raw transcript is masked. An entry can be dated later, if the clock has been set back.
    keys = select(SessionRow.key).where(SessionRow.audience == row.audience)
    latest = db.exec(select(func.max(EntryRow.created_at)).where(col(EntryRow.session_key).in_(keys))).one()
    for request in same:
        request.confirmed_at = max(now(), latest or now())
    if not row.source_id.startswith(_REPEAT):
        outbox.post(db, f"reply:{row.source_id}", row.address, answer, answers=row)
    elif same:
        notify(db, "release", session.key)
        for other in from_store(db, config, same[0]):
            if other.key == session.key:
                from_view(db, session, needle)
            elif needle not in waiting(db, other.key) and view_without(transcript.conversation(db, other), needle):
                _queue(db, row, other, needle, _REPEAT + new_id())  # it has just been told, as by a child's result
    if session.kind == "forget":
        db.delete(session)
        row.session_key = row.chat_key or ""


def _answer(scrubber: Scrubber, is_instructed: bool) -> str:
    parts = ["Forgotten."]
    if is_instructed:
        parts.append("It is still in a persona file or an agent's instructions, so take it out there.")
    if scrubber.deleted:
        parts.append(f"I deleted {counted(len(scrubber.deleted), 'file')} whose lines can't be taken out.")
    if scrubber.failed:
        parts.append(f"{counted(len(scrubber.failed), 'file')} could not be changed, and the gateway's log says why.")
    return " ".join([*parts, "The raw transcript still has it, where no agent can read it."])
