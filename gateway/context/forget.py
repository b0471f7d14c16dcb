"""Taking text out of memory, search and later requests. The raw transcript keeps it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from sqlmodel import select

from gateway.agent.entries import AssistantMessage, Compaction, Entry, Message, UserMessage
from gateway.agent.prompt import latest_header, messages_of
from gateway.config import Config
from gateway.context import history, memory
from gateway.context.sizes import measure
from gateway.secrets import Redactor
from gateway.sessions.services import Services
from gateway.store import inbox, search, tasks, transcript
from gateway.store.database import Db, hint
from gateway.store.pins import PinRow
from gateway.store.tables import ChatterRow, Envelope, InboxRow, SessionRow, new_id
from gateway.store.tasks import TaskRow
from gateway.tools.folders import folders_for

M = TypeVar("M", bound=Message)
MARK = "[forgotten]"


def _has(text: str, needle: str) -> bool:
    return needle.casefold() in text.casefold()


def without(text: str, needle: str) -> str:
    """The whole line goes, since "locker code" means the number beside it."""
    return "\n".join(MARK if _has(line, needle) else line for line in text.split("\n")) if _has(text, needle) else text


def _arguments_without(arguments: str, needle: str) -> str:
    plain = arguments
    with suppress(ValueError, RecursionError):
        plain = json.dumps(json.loads(arguments), ensure_ascii=False)
    return "{}" if _has(plain, needle) or _has(arguments, needle) else arguments


def masked(message: M, needle: str) -> M:
    change: dict[str, Any] = {"content": without(message.content, needle)}
    if isinstance(message, UserMessage):
        change |= {"preface": without(message.preface, needle), "attached": without(message.attached, needle)}
    elif isinstance(message, AssistantMessage):
        calls = (
            call.model_copy(update={"arguments": _arguments_without(call.arguments, needle)}) for call in message.calls
        )
        change["calls"] = tuple(calls)
        if _has(f"{message.reasoning}{message.thinking_blocks}", needle):
            change |= {"reasoning": "", "thinking_blocks": ()}
    return message.model_copy(update=change)  # type: ignore[return-value]


def view_without(entries: Sequence[Entry], needle: str) -> list[Entry]:
    """What to append to take it out of view."""
    view, last = messages_of(entries), history.last_compaction(entries)
    kept, summary = [masked(message, needle) for message in view], without(last.summary, needle)
    if kept == view and summary == last.summary:
        return []
    read, written = history.files_touched(entries)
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
    """What was to be forgotten while the session was at work."""
    return [row.message.content for row in inbox.in_state(db, session_key, "pending") if row.kind == "forget"]


def from_view(db: Db, session: SessionRow, needle: str) -> None:
    """For a session that was at work, and may have said it again since. It has no live run."""
    search.forget(db, session.audience, needle)
    _from_idle(db, session, needle)


def _from_idle(db: Db, session: SessionRow, needle: str) -> None:
    for entry in view_without(transcript.conversation(db, session), needle):
        transcript.append(db, session, None, entry)


def _index(db: Db, config: Config, audience: str, agent_id: str, folder: Path) -> None:
    redact = Redactor(config.secrets)
    search.sync_memory(db, audience, agent_id, {name: redact(text) for name, text in memory.read_all(folder).items()})


def _memory_folders(config: Config, audience: str) -> Iterator[tuple[str, Path]]:
    return ((agent.id, folders_for(config, agent, audience, "").memory) for agent in config.agents.list)


def _pins(db: Db, audience: str, needle: str) -> list[PinRow]:
    return [pin for pin in db.exec(select(PinRow).where(PinRow.audience == audience)) if _has(pin.text, needle)]


def count_matches(db: Db, config: Config, audience: str, needle: str) -> tuple[int, int]:
    """In messages and memory, and in pins."""
    for agent_id, folder in _memory_folders(config, audience):
        _index(db, config, audience, agent_id, folder)
    return search.count_containing(db, audience, needle), len(_pins(db, audience, needle))


def everywhere(db: Db, config: Config, asker: Envelope, needle: str) -> None:
    audience = asker.audience
    for agent_id, folder in _memory_folders(config, audience):
        for name in memory.stamps(folder):
            memory.rewrite(folder, name, lambda text: "".join(x for x in text.splitlines(True) if not _has(x, needle)))
        _index(db, config, audience, agent_id, folder)
    search.forget(db, audience, needle)
    for pin in _pins(db, audience, needle):
        if asker.role != "guest" or pin.sender == asker.sender:
            db.delete(pin)
    for said in db.exec(select(ChatterRow).where(ChatterRow.channel == asker.channel, ChatterRow.chat == asker.chat)):
        said.text = without(said.text, needle)
    for task in tasks.where(db, TaskRow.audience == audience):
        task.text, task.result = without(task.text, needle), without(task.result, needle)
    for session in inbox.all_sessions(db, audience=audience):
        if inbox.is_busy(db, session.key):
            envelope = asker.envelope(session_key=session.key)
            inbox.add(
                db,
                InboxRow(
                    **envelope, source_id=f"forget:{new_id()}", kind="forget", message=UserMessage(content=needle)
                ),
            )
        else:
            _from_idle(db, session, needle)


async def finish(services: Services, row: InboxRow) -> None:
    """Carry out an inbox row of the kind `forget`, and wake its session again."""

    def close(db: Db) -> None:
        db.get_one(InboxRow, row.id).state = "done"
        from_view(db, db.get_one(SessionRow, row.session_key), row.message.content)
        hint(db, "session", row.session_key)

    await services.store.write(close)
