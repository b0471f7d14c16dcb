"""Sends an answer again as speech. That starts once its run has ended, so no text and no later run waits for it."""

import asyncio
import logging
import re

from channels.render.blocks import CODE, Run
from channels.render.read import read
from channels.types import File
from gateway.agent.models import tokens
from gateway.agent.models.entries import UserMessage
from gateway.agent.models.protocol import ModelError
from gateway.agent.models.speech import MAX_SPOKEN_CHARS, MAX_SPOKEN_TOKENS, usage_of_speaking
from gateway.agent.prompt import SPOKEN
from gateway.backends.media.retrying import with_retries
from gateway.engine.commands.command import voice_mode
from gateway.sessions.runs.budgets import BudgetReached, Output, today
from gateway.sessions.runs.journal import StoredJournal
from gateway.sessions.runs.resources import SessionTasks
from gateway.store import outbox
from gateway.store.tables import SessionRow
from gateway.tools.tool import ToolContext

log = logging.getLogger(__name__)

_URL = re.compile(r"\bhttps?://(?:www\.)?([\w.-]+)\S*?(?=[.,;:!?)]*(?:\s|$))")
_SENTENCES = re.compile(r".*(?:[.!?…](?=\s)|[。！？\n])", re.DOTALL)
_PLAIN_WORDS = re.compile(r"[\w .:-]{1,30}")
_EXTENSIONS = {"audio/ogg": ".ogg", "audio/mpeg": ".mp3", "audio/mp4": ".m4a", "audio/wav": ".wav"}


class Speakers(SessionTasks):
    """One task for each answer that is being turned into speech."""


def speak_if_wanted(context: ToolContext, journal: StoredJournal, answer: str) -> None:
    caller, run = context.caller, journal.run
    model, channel = caller.config.tools.speech.model, caller.config.channels.get(run.channel)
    if not (model and channel and channel.platform.capabilities.voice and run.answers_chat):
        return
    was_spoken_to = any(isinstance(each, UserMessage) and SPOKEN in each.attached for each in journal.run_entries)

    async def speak() -> None:
        # Read now, as /voice off may have come while the run was at work.
        mode = await context.store.read(
            lambda db: voice_mode(db, db.get(SessionRow, run.session_key) or caller.session)
        )
        if mode == "on" or (mode == "auto" and was_spoken_to):
            await _speak(context, model, answer, channel.platform.speech_format)

    context.resources.get(Speakers).start(run.session_key, run.id, speak())


async def _speak(context: ToolContext, model: str, answer: str, format: str) -> None:
    meter, run = context.meter, context.caller.run
    # The reply also has what was written before a tool call, and may have a footer.
    reply = await context.store.read(outbox.by_delivery_id, outbox.reply_id(run.id))
    whole = "".join(reply.text.rpartition(answer)[:2]) if reply else ""
    if not (words := await asyncio.to_thread(words_of, context.redact(whole or answer))):
        return
    await meter.catalog.prepare([model])
    usage = usage_of_speaking(words, meter.catalog.get(model).facts)

    async def attempt() -> bytes:
        async with meter.billed(model, usage, Output()) as bill:
            sound = await meter.catalog.get(model, for_speech=True).speak(words, format)
            bill.used = usage
        return sound

    try:
        sound = await with_retries(attempt)
    except (ModelError, BudgetReached) as error:
        log.warning("%s: the answer of run %s was not spoken: %s", run.session_key, run.id, error)
        cause = "a budget is used up" if isinstance(error, BudgetReached) else "the speech model failed"
        off = context.caller.format_command("voice", "off")
        notice = f"I could not speak that answer, because {cause}. {off} turns speech off."
        once_a_day = f"unspoken:{run.session_key}:{today(context.caller.config)}"
        await context.store.write(outbox.post, once_a_day, run.address, notice)
        return
    file = File("answer" + _EXTENSIONS.get(File("", sound).media_type or "", f".{format}"), sound)
    await context.store.write_in(outbox.scope(run.address), outbox.post, f"speech:{run.id}", run.address, "", file=file)


def words_of(markdown: str) -> str:
    """Return what to read aloud: no markup, code, table or path of a link, and only as much as a model takes."""
    blocks = (block for block in read(markdown) if not (block.code or block.table))
    lines = (" ".join("".join(filter(None, map(_said, block.runs))).split()) for block in blocks)
    text = "\n".join(_URL.sub(r"\1", line) for line in lines if re.search(r"\w", line))
    start = tokens.head(text[:MAX_SPOKEN_CHARS], MAX_SPOKEN_TOKENS)
    whole_sentences = _SENTENCES.match(start) if start != text else None
    return (whole_sentences[0] if whole_sentences else start).strip()


def _said(run: Run) -> str:
    """A name in code's font is part of its sentence. Real code is not."""
    return run.text if CODE not in run.styles or _PLAIN_WORDS.fullmatch(run.text) else ""
