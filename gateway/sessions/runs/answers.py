"""Delivers text that a model writes beside a tool call and that belongs to its answer.

A chat gets it at once, from the transaction that stores it. What has not been sent by the end is put before the
run's final reply, so that a child, a job or a hook still has one result.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from gateway.agent.giving_up import GAVE_UP, giving_up
from gateway.agent.models.entries import AssistantMessage, Entry
from gateway.agent.result import RunResult
from gateway.agent.silence import ends_in_silence, without_silence
from gateway.config import Config
from gateway.store import outbox, transcript
from gateway.store.database import Db
from gateway.store.envelope import JobFiring
from gateway.store.tables import RunRow

_MAX_EARLY_MESSAGES = 4
"""How many of a reply's ten messages may be sent before the run ends. Later texts wait for its end."""
_CHARS_PER_MESSAGE = 1800  # on the platform that takes the fewest
_MIN_PASSAGE_CHARS = 40


def without_repeats(text: str, earlier: Sequence[str]) -> str:
    """Remove an earlier text that is all of `text`, or its opening paragraphs. A few words count only as all of it."""
    for said in earlier:
        if text.split() == said.split():
            return ""
        if len(said) >= _MIN_PASSAGE_CHARS and text.startswith(said):
            text = re.sub(rf"\A{re.escape(said)} *\n\s*\n", "", text)
    return text


def _texts(entries: Sequence[Entry]) -> list[str]:
    texts: list[str] = []
    for written in (entry.content for entry in entries if isinstance(entry, AssistantMessage) and entry.in_answer):
        if text := without_repeats(without_silence(written), texts):
            texts.append(text)
    return texts


def _count_sent(db: Db, run: RunRow) -> int:
    """Count the run's texts that have been sent early. Each delivery id ends in the running total."""
    return max((int(row.delivery_id.rpartition(":")[2]) for row in outbox.texts_of_run(db, run.id)), default=0)


def send_early(db: Db, config: Config, run: RunRow, entries: Sequence[Entry], *, urgent: bool = False) -> None:
    """Post the texts that the run's chat has not been sent. Only `urgent` ones pass the limit on a platform."""
    if not run.answers_chat or not (texts := _texts(entries)):
        return
    sent = _count_sent(db, run)
    used = sum(len(text) // _CHARS_PER_MESSAGE + 1 for text in texts[:sent])
    if texts[sent:] and (urgent or used < _MAX_EARLY_MESSAGES or run.channel not in config.channels):
        outbox.post_early(db, run, len(texts), "\n\n".join(texts[sent:]))


def as_declared(db: Db, run: RunRow, result: RunResult) -> RunResult:
    """Return a child's result as failed or blocked, if its last message says so."""
    if not result.succeeded:
        return result
    declared, rest = giving_up(result.text), ""
    if not declared and run.steps and result.reply and not result.reply.content.strip():
        declared, rest = giving_up(_last_words(db, run)), result.text  # they stood beside its last call
    if not declared:
        return result
    return replace(result, outcome=declared[0], text=paragraphs(declared[1] or "It gave no reason.", rest))


def completed(db: Db, run: RunRow, result: RunResult) -> RunResult:
    """Return an ended run's result, with the text that it wrote earlier and that has not been sent."""
    if result.succeeded and run.steps and isinstance(run.trigger, JobFiring) and ends_in_silence(_last_words(db, run)):
        return replace(result, outcome="silent", text="")
    if result.outcome == "cancelled" or run.steps <= bool(result.reply):
        return result
    entries = transcript.of_run(db, run.id)
    texts = _texts(entries)
    unsent = texts[_count_sent(db, run) :] if texts else []
    if result.succeeded:
        last = without_repeats(result.text, texts)
        return replace(result, outcome="ok", text=paragraphs(*unsent, last)) if texts else result
    if result.outcome in GAVE_UP:
        return replace(result, text=paragraphs(result.text, *(text for text in unsent if not giving_up(text))))
    remark = "" if result.outcome == "error" and run.answers_chat else without_repeats(_last_remark(entries), texts)
    before, partial = (unsent, remark) if run.answers_chat else ([], paragraphs(*unsent, remark))
    return replace(result, text=paragraphs(*before, result.text, partial and f"Where I had got to:\n\n{partial}"))


def _last_words(db: Db, run: RunRow) -> str:
    said = (entry.content for entry in reversed(transcript.of_run(db, run.id)) if isinstance(entry, AssistantMessage))
    return next(filter(str.strip, said), "")


def _last_remark(entries: Sequence[Entry]) -> str:
    for entry in reversed(entries):
        if isinstance(entry, AssistantMessage) and (text := without_silence(entry.content)):
            return "" if entry.in_answer else text
    return ""


def paragraphs(*texts: str) -> str:
    """Join the texts that are not empty, with blank lines between them."""
    return "\n\n".join(filter(None, texts))
