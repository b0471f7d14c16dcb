"""Turns what a model wrote into what it meant: the one place that every reply, and every stream, passes."""

import asyncio
import json
import re
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from gateway.agent.markup import Separated, separate
from gateway.agent.models.entries import AssistantMessage, Message, Part, Thinking, ToolCall, ToolResult, UserMessage
from gateway.agent.models.protocol import Model, ModelError, ModelFacts, OnText, Request
from gateway.agent.silence import may_become_silence
from gateway.agent.written_calls import has_opener, read_calls
from gateway.util.text import well_formed

MAX_REMARK_CHARS = 200
"""Text beside a tool call that is longer than this is an answer in its own right."""

_MIN_PAUSE_SECONDS = 0.02
_PAUSE_PER_SECOND_OF_WORK = 50
_NAME_WRAPPING = re.compile(r"^\W*(?:(?:functions?|tools?|default_api)[./:])*|(?:<\|.*|:\d+|\W+)$", re.DOTALL)
_FIRST_NAME = re.compile(r"""(?:name["']?\s*[:=]\s*["']|function=|to=)([\w.-]{1,64})""")
_CUT = "Not run: your reply was cut off before this call was complete. Make it again, in smaller steps if it is long."
_UNREADABLE = "Malformed call: it was written as text and could not be read. Make it again as a proper tool call."
_DOUBTFUL = (
    "Not run: this call was written in your reply's text, and the text from there on was not shown. "
    "To run it, make a proper tool call. To show it, put it in a code block."
)


@dataclass
class Cleaned:
    """A `Model` whose text holds only its answer, and for which an empty answer is a failed attempt.

    It serves the attempts at one request.
    """

    model: Model
    may_be_empty: bool = False

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def facts(self) -> ModelFacts:
        return self.model.facts

    async def complete(self, request: Request, on_text: OnText) -> AssistantMessage:
        stream = _Stream(_tool_test(request), on_text)
        try:
            reply = cleaned(await self.model.complete(request, stream.update), request)
        finally:
            stream.close()
        if reply.calls and reply.content:  # it stays the draft while the tools run
            on_text(reply.content)
        # Thinking that has used up the output limit would do so again, at the highest price that a call can have.
        if reply.calls or reply.content.strip() or reply.cut == "limit" or self.may_be_empty:
            return reply
        # Some models have nothing to add to what they wrote beside a call. A mere remark gets one more try.
        said = _said_in_this_turn(request.messages)
        if said >= MAX_REMARK_CHARS:
            return reply
        self.may_be_empty = said > 0
        advice = f"{self.name} gave an empty answer. Send your message again, or try another model."
        raise ModelError("bad_call", advice, usage=reply.usage)


def _said_in_this_turn(messages: Sequence[Message]) -> int:
    turn = takewhile(lambda each: not isinstance(each, UserMessage) or each.note, reversed(messages))
    return sum(len(each.content) for each in turn if isinstance(each, AssistantMessage) and each.in_answer)


class _Stream:
    """Passes on the answer in a streamed text.

    Each pass reads the whole text, so a pause in proportion follows it, and a stream takes a fixed share of the CPU.
    """

    def __init__(self, is_tool: Callable[[str], bool], on_text: OnText) -> None:
        self._is_tool, self._on_text = is_tool, on_text
        self._waiting: str | None = None
        self._pause: asyncio.TimerHandle | None = None

    def update(self, text: str) -> None:
        self._waiting = text
        if self._pause is None:
            self._pass_on()

    def _pass_on(self) -> None:
        text, self._waiting, self._pause = self._waiting, None, None
        if text is not None:
            began = time.thread_time()
            self._on_text(answer_so_far(text, self._is_tool))
            pause = max(_MIN_PAUSE_SECONDS, (time.thread_time() - began) * _PAUSE_PER_SECOND_OF_WORK)
            self._pause = asyncio.get_running_loop().call_later(pause, self._pass_on)

    def close(self) -> None:
        if self._pause:
            self._pause.cancel()


def answer_so_far(text: str, is_tool: Callable[[str], bool]) -> str:
    """The part of an unfinished text that is known to be answer."""
    answer = separate(text, is_tool, streaming=True).answer
    lines, gap, last = answer.rpartition("\n")
    return lines + gap if may_become_silence(last) else answer


def cleaned(reply: AssistantMessage, request: Request) -> AssistantMessage:
    """The reply with its thinking and written calls as parts of their own. What needs no change stays as it came."""
    found = separate(reply.content, _tool_test(request))
    parts: list[Part] = [Thinking(text=found.thinking)] if found.thinking else []
    parts += reply.with_text(found.answer).parts
    if found.calls and not reply.calls:  # beside proper calls, it is the server's copy of them
        parts += _written_calls(found, request)
    calls = [at for at, part in enumerate(parts) if isinstance(part, ToolCall)]
    if reply.cut and calls:  # even valid JSON may lack arguments, since some servers close it
        parts[calls[-1]] = parts[calls[-1]].model_copy(update={"problem": _CUT})
    return reply.with_parts(
        part.model_copy(update={"name": _tool_meant(part.name, request)}) if isinstance(part, ToolCall) else part
        for part in parts
    )


def _written_calls(found: Separated, request: Request) -> list[ToolCall]:
    def call(name: str, arguments: str, problem: str) -> ToolCall:
        name, arguments = well_formed((name, arguments))
        return ToolCall(id=f"call_{secrets.token_hex(8)}", name=name, arguments=arguments, problem=problem)

    text = found.calls
    written, end = read_calls(text, 0)
    is_quoted = any(isinstance(each, ToolResult) and text[:end].strip() in each.content for each in request.messages)
    is_untagged = not has_opener(text) and "to=" not in text[:80]
    is_example = bool(found.answer) and (end < len(text) or is_untagged) and not has_opener(text[end:])
    problem = _DOUBTFUL if is_quoted or is_example or found.ends_mid_sentence else ""
    calls = [call(each.name, json.dumps(each.arguments, ensure_ascii=False), problem) for each in written]
    if not written or has_opener(text[end:]):
        name = _FIRST_NAME.search(text, end)
        calls.append(call(name[1] if name else "unnamed", text[end:], _UNREADABLE))
    return calls


def _tool_test(request: Request) -> Callable[[str], bool]:
    return lambda name: _tool_meant(name, request) in [tool.name for tool in request.tools]


def _tool_meant(name: str, request: Request) -> str:
    """The tool that a name stands for, give or take a namespace, case and punctuation."""

    def letters(text: str) -> str:
        return re.sub(r"[\W_]", "", text).casefold()

    offered = [tool.name for tool in request.tools]
    if name in offered:
        return name
    bare = _NAME_WRAPPING.sub("", name[:200].strip())
    alike = [each for each in offered if letters(each) == letters(bare)]
    return alike[0] if len(alike) == 1 else bare or name
