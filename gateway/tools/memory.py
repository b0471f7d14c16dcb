"""The tools for what must outlast a compaction: memory_write, memory_search and pin."""

import asyncio

from gateway.agent.prompt import as_data, spoken_lines
from gateway.agent.tool import ToolError
from gateway.backends.workspace import memory
from gateway.sessions.context import recall
from gateway.sessions.runs.budgets import today
from gateway.store import pins, search
from gateway.store.database import Db
from gateway.tools.tool import Effect, ToolContext, tool
from gateway.util.secrets import PLACEHOLDER

MAX_NOTE_CHARS = 4000
_HITS = 10
_HIT_TOKENS = 200


@tool(group="memory", repeatable=True)
async def memory_write(context: ToolContext, text: str) -> str:
    """Append a lasting note to today's memory file."""
    if not 0 < len(text.strip()) <= MAX_NOTE_CHARS:
        raise ToolError(f"A note has 1 to {MAX_NOTE_CHARS} characters.")
    if PLACEHOLDER in context.redact(text):
        raise ToolError("Refused: memory keeps no secrets, nor their placeholder. Write the note without it.")
    try:
        day = today(context.caller.config)
        name = await asyncio.to_thread(memory.note, context.folders.memory, day, text)
    except OSError as error:
        raise ToolError(f"The note could not be saved: {error.strerror or 'the memory file is not a file'}.") from None
    return f"Saved in memory/{name}."


@tool(group="memory", repeatable=True, looks_up=True)
async def memory_search(context: ToolContext, query: str) -> str:
    """Search memory and all earlier talk, by keywords."""
    caller = context.caller
    await context.memory.refresh(caller)

    def find(db: Db) -> list[tuple[str, str]]:
        hits = search.find(db, caller.session.audience, query, _HITS, agent_id=caller.agent.id)
        return [recall.passage(caller.config, hit, query, _HIT_TOKENS) for hit in hits]

    found = await context.store.read(find)
    return as_data("search results", spoken_lines(found)) if found else "Nothing matches."


@tool(group="memory", repeatable=True)
async def pin(context: ToolContext, text: str) -> Effect:
    """Keep a standing rule that the person has given in every later request, word for word."""
    run = context.caller.run
    if run.is_guest_among_others:
        raise ToolError("Refused: in a group, only the owner can pin.")
    if not text.strip():
        raise ToolError("text is empty.")

    def effect(db: Db) -> str:
        if refusal := pins.add(db, context.caller.session, run, context.redact(text.strip())):
            raise ToolError(refusal)
        return "Pinned."

    return effect
