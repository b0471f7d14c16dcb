"""Text that a model writes beside a tool call, and that belongs to its answer.

A chat is sent it at once, in the transaction that stores it. Whatever has not been sent goes in front of the run's
last words: so a child, a job or a hook still has one result.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from gateway.agent.models.entries import AssistantMessage, Entry
from gateway.agent.result import RunResult
from gateway.agent.silence import without_silence
from gateway.config import Config
from gateway.store import outbox, transcript
from gateway.store.database import Db
from gateway.store.tables import RunRow

_SENT_AT_ONCE = 4
"""Messages, of the ten that a reply may become. Later texts wait for its end."""
_CHARACTERS_IN_A_MESSAGE = 1800  # on the platform that takes the fewest
_SHORTEST_PASSAGE = 40


def without_repeats(text: str, earlier: Sequence[str]) -> str:
    """Remove an earlier text that is all of `text`, or its opening paragraphs. A few words count only as all of it."""
    for said in earlier:
        if text.split() == said.split():
            return ""
        if len(said) >= _SHORTEST_PASSAGE and text.startswith(said):
            text = re.sub(rf"\A{re.escape(said)} *\n\s*\n", "", text)
    return text


def _texts(entries: Sequence[Entry]) -> list[str]:
    texts: list[str] = []
    for written in (entry.content for entry in entries if isinstance(entry, AssistantMessage) and entry.in_answer):
        if text := without_repeats(without_silence(written), texts):
            texts.append(text)
    return texts


def _count_sent(db: Db, run: RunRow) -> int:
    """Each row's delivery id ends in the number of texts that have been sent with it and before it."""
    return max((int(row.delivery_id.rpartition(":")[2]) for row in outbox.texts_of_run(db, run.id)), default=0)


def send_early(db: Db, config: Config, run: RunRow, entries: Sequence[Entry], *, urgent: bool = False) -> None:
    """Post the texts that the run's chat has not been sent. Only `urgent` ones pass the limit on a platform."""
    if not run.answers_chat or not (texts := _texts(entries)):
        return
    sent = _count_sent(db, run)
    used = sum(len(text) // _CHARACTERS_IN_A_MESSAGE + 1 for text in texts[:sent])
    if texts[sent:] and (urgent or used < _SENT_AT_ONCE or run.channel not in config.channels):
        outbox.post_early(db, run, len(texts), "\n\n".join(texts[sent:]))


def completed(db: Db, run: RunRow, result: RunResult) -> RunResult:
    """The ending of a closed run, with all that it has written and nobody has been sent."""
    if result.outcome == "cancelled" or run.steps <= bool(result.reply):
        return result
    entries = transcript.of_run(db, run.id)
    texts = _texts(entries)
    unsent = texts[_count_sent(db, run) :] if texts else []
    if result.succeeded:
        last = without_repeats(result.text, texts)
        return replace(result, outcome="ok", text=paragraphs(*unsent, last)) if texts else result
    remark = "" if result.outcome == "error" and run.answers_chat else without_repeats(_last_remark(entries), texts)
    before, partial = (unsent, remark) if run.answers_chat else ([], paragraphs(*unsent, remark))
    return replace(result, text=paragraphs(*before, result.text, partial and f"Where I had got to:\n\n{partial}"))


def _last_remark(entries: Sequence[Entry]) -> str:
    for entry in reversed(entries):
        if isinstance(entry, AssistantMessage) and (text := without_silence(entry.content)):
            return "" if entry.in_answer else text
    return ""


def paragraphs(*texts: str) -> str:
    """Join the texts that are not empty, with blank lines between them."""
    return "\n\n".join(filter(None, texts))
