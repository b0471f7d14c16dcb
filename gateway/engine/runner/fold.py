"""Has the model fold a world's updates into a new snapshot."""

from gateway.agent.models import tokens
from gateway.agent.models.entries import Compaction, UserMessage
from gateway.agent.models.protocol import Request
from gateway.agent.prompt import as_data, messages_of, prompt_beside
from gateway.agent.result import RunResult
from gateway.sessions.context.side_calls import whole_text
from gateway.sessions.runs import worlds
from gateway.sessions.runs.journal import StoredJournal
from gateway.sessions.runs.meter import Meter
from gateway.store import transcript
from gateway.util.secrets import Redactor

_PROMPT = prompt_beside(__file__, "fold")


async def fold(journal: StoredJournal, meter: Meter, redact: Redactor) -> RunResult:
    caller = meter.caller
    world = worlds.by_key(caller.config, caller.session.key)
    if world is None or not worlds.is_due(world, journal.entries):
        return RunResult("silent")
    room = (meter.window or 32_000) // 3
    updates: list[str] = []
    for update in worlds.updates_of(journal.entries):
        if (room := room - tokens.of_text(update)) < 0 and updates:
            break
        updates.append(update)
    size = world.max_state_tokens // 2
    system = f"{_PROMPT.format(words=size // 2)}\n\n{redact(caller.agent.instructions)}".strip()
    given = as_data("snapshot", worlds.snapshot_of(journal.entries)) + "\n" + as_data("updates", "\n".join(updates))
    written = await whole_text(lambda prompt: meter.ask(Request(prompt, [UserMessage(content=given)])), system)
    snapshot = tokens.clipped(written, size)
    await journal.commit(
        lambda db, session, _run: [
            Compaction(summary=snapshot, kept=tuple(messages_of(transcript.conversation(db, session))[len(updates) :]))
        ]
    )
    return RunResult("silent")
