"""The model calls of a handoff: write it, read it cold, and fill its gaps. Answers may come in any format."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from gateway.agent.models import tokens
from gateway.agent.models.entries import Message
from gateway.agent.prompt import as_data, prompt_beside
from gateway.sessions.context import history
from gateway.sessions.context.side_calls import SideCalls

MAX_QUESTIONS = 8
_WRITER, _READER, _GAPS = (prompt_beside(__file__, name) for name in ("writer", "reader", "gaps"))
_BULLET = re.compile(r"^\s*(?:[-*•]|\d{1,2}[.)])\s+")
_ANSWER = re.compile(r"^\W{0,4}(\d{1,2})[.):]\**\s+(.*?)(?=^\W{0,4}\d{1,2}[.):]\**\s|\Z)", re.MULTILINE | re.DOTALL)
_NONE = re.compile(r"\W*none\b[^?？]*", re.IGNORECASE)
_FENCED = re.compile(r"```\w*\n((?:(?!```).)*)\n```", re.DOTALL)


async def write(calls: SideCalls, purpose: str, so_far: str, messages: Sequence[Message], max_tokens: int) -> str:
    prompt = f"{_WRITER}\nThe purpose: {tokens.clipped(purpose, 500)}"
    text = await calls.condense(prompt, so_far, await asyncio.to_thread(history.as_text, messages), max_tokens)
    return fenced[1] if (fenced := _FENCED.fullmatch(text)) else text


async def cold_read(calls: SideCalls, document: str) -> list[str]:
    """Return the questions of a model that sees only the document."""
    lines = (await calls.text(_READER, as_data("the document", document))).splitlines()
    asked = [line for line in lines if _BULLET.match(line) or re.search("[?？]", line)] or lines
    questions = (tokens.clipped(_BULLET.sub("", line).strip(), 80) for line in asked)
    return [each for each in dict.fromkeys(questions) if each and not _NONE.fullmatch(each)][:MAX_QUESTIONS]


@dataclass
class Gaps:
    open: list[str]
    answers: list[str] = field(default_factory=list)


async def fill(calls: SideCalls, gaps: Gaps, transcript: str) -> None:
    """Answer open questions from the transcript. Answers stay in `gaps` even if a later call fails."""

    async def read(piece: str) -> None:
        if not gaps.open:
            return
        numbered = dict(enumerate(gaps.open, 1))
        listed = "\n".join(f"{number}. {question}" for number, question in numbered.items())
        text = await calls.text(_GAPS, f"{piece}\n{as_data('the questions', listed)}")
        found = {int(number): answer.strip() for number, answer in _ANSWER.findall(text)}
        if not found and "UNKNOWN" not in text:  # it can't be told which it answers, so they all stay open
            gaps.answers.append(tokens.clipped(text, 500))
        for number, answer in found.items():
            is_unknown = "UNKNOWN" in answer or re.fullmatch(r"(?i)\W*unknown\W*", answer)
            if number in numbered and answer and not is_unknown:
                gaps.open.remove(numbered[number])
                gaps.answers.append(f"{numbered[number]} {tokens.clipped(answer, 200)}")

    await calls.in_pieces(transcript, tokens.of_text(_GAPS + "".join(gaps.open)) + 50, read)
