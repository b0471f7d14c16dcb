"""The tools for what must outlast a compaction: memory_write, memory_search and pin."""

import asyncio
from collections.abc import Callable
from typing import Annotated, TypeVar

from gateway.agent.models import tokens
from gateway.agent.prompt import as_data, spoken_lines
from gateway.agent.tool import ToolError
from gateway.backends.workspace import facts, memory
from gateway.sessions.runs.budgets import today
from gateway.store import pins
from gateway.store.database import Db
from gateway.store.tables import CHAT_KINDS
from gateway.tools.tool import Effect, ToolContext, tool
from gateway.util.clock import now
from gateway.util.secrets import PLACEHOLDER

T = TypeVar("T")

MAX_NOTE_CHARS = 4000
_HITS = 10
_HIT_TOKENS = 200


@tool(group="memory", repeatable=True)
async def memory_write(
    context: ToolContext,
    text: str,
    replaces: Annotated[str, "Words from the fact that this one corrects. With empty text, removes it"] = "",
) -> str:
    """Remember one lasting fact."""
    caller, folder = context.caller, context.folders.memory
    if replaces.strip():
        return await _replace(context, replaces, text)
    # MEMORY.md is obeyed, so neither a guest among others nor unattended work adds to it.
    if caller.session.kind not in CHAT_KINDS or caller.run.is_guest_among_others:
        return await _note(context, text)
    await _saving(facts.add, folder, _checked(context, text))
    return f"Saved in memory/{memory.MAIN_FILE}."


@tool(group="memory", repeatable=True, name="memory_write")
async def flush_note(context: ToolContext, text: str) -> str:
    """Append a note to today's memory file."""
    return await _note(context, text)


async def _note(context: ToolContext, text: str) -> str:
    name = await _saving(memory.note, context.folders.memory, today(context.caller.config), _checked(context, text))
    return f"Saved in memory/{name}, where search finds it."


async def _replace(context: ToolContext, words: str, text: str) -> str:
    if context.caller.run.is_guest_among_others:
        raise ToolError("Refused: in a group, only the owner can change or remove what is remembered.")
    if context.caller.session.kind not in CHAT_KINDS:
        raise ToolError("Refused: facts are changed in a chat. Report the change, or add a note without replaces.")
    text = text.strip() and _checked(context, text)
    try:
        old = await _saving(facts.replace, context.folders.memory, words, text, now())
    except facts.NotOneFact as error:
        if not error.matches:
            raise ToolError("Nothing changed: no fact has those words. To add a new one, leave out replaces.") from None
        listed = "\n".join(tokens.clipped(context.redact(fact), _HIT_TOKENS) for fact in error.matches[:_HITS])
        advice = f"Nothing changed: {len(error.matches)} facts have those words. Quote more of one."
        raise ToolError(f"{advice}\n{as_data('memory', listed)}") from None
    return f"{'Replaced' if text else 'Removed'}: {old}"


def _checked(context: ToolContext, text: str) -> str:
    if not 0 < len(text.strip()) <= MAX_NOTE_CHARS:
        raise ToolError(f"A note has 1 to {MAX_NOTE_CHARS} characters.")
    if PLACEHOLDER in context.redact(text):
        raise ToolError("Refused: memory keeps no secrets, nor their placeholder. Write the note without it.")
    return text


async def _saving(write: Callable[..., T], *arguments: object) -> T:
    try:
        return await asyncio.to_thread(write, *arguments)
    except OSError as error:
        raise ToolError(f"The note could not be saved: {error.strerror or 'the memory file is not a file'}.") from None


@tool(group="memory", repeatable=True, looks_up=True)
async def memory_search(context: ToolContext, query: str) -> str:
    """Search memory and all earlier talk."""
    found = await context.memory.search(context.caller, query, _HITS, _HIT_TOKENS)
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
