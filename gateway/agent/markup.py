"""Separates a model's answer from the thinking, template tokens and tool calls that a server left in its text.

A tag counts only where a template would put it. In code, in quotes or as a word of a sentence, it is only mentioned.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from gateway.agent.markdown_code import FENCE, block_end
from gateway.agent.written_calls import OPENER, read_calls
from gateway.util.patterns import lazy_pattern

_THINKING = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("think", "thinking", "seed:think", "mm:think", "antthinking")},
    "[think]": "[/think]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|start_thinking|>": "<|end_thinking|>",
    "<|channel>thought": "<channel|>",
}
_LEADING_THINKING = {f"<{tag}>": f"</{tag}>" for tag in ("thought", "thoughts", "reasoning", "scratchpad")}
"""Tags that an answer may have uses for too. They hold thinking only at its very start."""
_CLOSERS = _THINKING | _LEADING_THINKING
_ROLE = r"(?:<\|(?:im_start|start_header_id|header_start|start_of_role)\|>|<start_of_turn>|<\|turn>)"
_KINDS = {
    "opener": f"(?i:{'|'.join(map(re.escape, _CLOSERS))})",
    "closer": f"(?i:{'|'.join(map(re.escape, _THINKING.values()))})",
    "call": rf"{OPENER}|(?:<\|start\|>assistant|<\|channel\|>[a-z]+?){{1,2}} ?to=(?=\w)",
    "channel": r"(?:<\|start\|>assistant)?<\|channel\|>(?P<name>[a-z]*)[^\n]{0,40}?(?:<\|message\|>|\Z)",
    "other_turn": rf"{_ROLE}(?:user|system|tool|ipython)\b|<[|｜](?i:user|observation)[|｜]>",
    "token": (
        rf"{_ROLE}(?:assistant|model)\b|<\|start\|>assistant|<[|｜][A-Za-z][\w▁]{{1,40}}[|｜]>"
        r"|<(?:start_of_turn|end_of_turn|turn\||eos|bos)>|</s>(?=\s*\Z)|\[/INST\]|</tool_call>"
    ),
}
_MARK = lazy_pattern(
    rf"{FENCE}|(?=[`<\[◁])(?:(?P<span>(?<!`)(?P<ticks>`+)(?!`).{{1,1000}}?(?<!`)(?P=ticks)(?!`))|"
    + "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _KINDS.items())
    + r""")|^(?P<bare>\[?\s{0,9}\{\s*(?:"type": ?"function",\s*)?"name":\s*"(?P<tool>[^"\n]+)",\s*"(?:argu|param)"""
    + r"|\A\[(?P<function>[\w.]+)\()",
    re.MULTILINE,
)
_PART_OF_A_MARK = re.compile(r"[`~<\[◁{]")
"""Every mark has one of these. Many answers have none, and so need no `_MARK`."""
_CHANNEL_END = lazy_pattern(r"(?=<\|(?:end|start|channel|return|call)\|>)|\Z")
_TOKENLESS_ANALYSIS = lazy_pattern(r"\s*analysis(?=[A-Z])(.*?)(?:assistant(final|(?=commentary to=))|\Z)", re.DOTALL)
"""gpt-oss's channels, from a server that drops the tokens between them."""

# What stands before a tag that is talked about, on its line, and what stands after one.
_EXAMPLE_LINE = lazy_pattern(r"(?: {4}|\t)\s*$| *(?:[>|#]|(?:[-*+]|\d+[.)]) +$)")
_MID_SENTENCE = lazy_pattern(
    r"(?:[^\W\d]|[,:;=→—–-]) +[*_\"'“‘«(\[]*$|(?:^| )[*_\"'“‘«(\[`]+$|[\u3040-\u9fff「（、，：]$"
)
_SENTENCE_GOES_ON = lazy_pattern(r" +[a-zà-ÿа-я(=→—–]|[.,:;!?)`”’»」、，。]|'s|[\"'*]+(?:\s|$)")
_TURN_ENDS = lazy_pattern(r"\s*(?:\Z|<[|｜])")
_INTRODUCES_TOKEN = lazy_pattern(
    r"\b(?:tokens?|tags?|markers?|templates?|stop|eos|chatml)\b|\W $"
    r"|\b(?:is|are|was|be|it's|with|as|by|in|at|to|of|for|and|or|like|uses?|writes?|emits?|try|add) $",
    re.IGNORECASE,
)
"""What stands before a token that ends a turn and is still a word of its last sentence."""
_WORD = lazy_pattern(r" *\w")
_SENTENCE_END = lazy_pattern(r"[.!?。！？]\s*$")
_LONE_CLOSER = lazy_pattern(r"^</think>", re.MULTILINE)
_CALL_BODY = lazy_pattern(r'\s*(?:\[?\s*\{\s*["\']\w|<[\w|｜])|(?<==)\S')
_CLOSED_MID_SENTENCE = lazy_pattern(r"[^\n]{0,500}?</\w+>(?! *(?:<|\n|\Z))")
_UNDECIDED = lazy_pattern(
    r"(?:[<◁][^\s<>]{0,40}(?:>[a-z]{0,9})?|\[[\w/.]{0,40}|^\[?\s{0,9}\{[^{}]{0,99}|\A\s*a[a-z]{0,7})\Z", re.MULTILINE
)
"""The end of a stream that may be the start of a tag, of an untagged call or of "analysis"."""
_BOX = lazy_pattern(r"<\|begin_of_box\|>(?=\S)(.{1,1000}?)<\|end_of_box\|>")  # GLM's, in the middle of a sentence
_CONTEXT_CHARS = 200
_LOOKAHEAD_CHARS = 5
_MAX_MENTIONS = 100
"""Past this many, the rest of a text is left as it is, since judging a mention may read to the end."""


@dataclass(frozen=True)
class Separated:
    answer: str
    thinking: str = ""
    calls: str = ""
    """The text from its first tool call on."""
    ends_mid_sentence: bool = False
    """The calls follow a word of the answer on its line."""


def separate(text: str, is_tool: Callable[[str], bool], *, streaming: bool = False) -> Separated:
    """Take a model's text apart. While it is `streaming`, an end that may still become markup is held back."""
    if streaming and (undecided := _UNDECIDED.search(text, max(0, len(text) - _CONTEXT_CHARS))):
        text = text[: undecided.start()]
    return _Scanner(text, is_tool, streaming).scan()


class _Scanner:
    """Goes through a text once. Each method that handles a tag returns where to go on, or None to leave the tag in."""

    def __init__(self, text: str, is_tool: Callable[[str], bool], streaming: bool) -> None:
        self._text, self._is_tool, self._streaming = text, is_tool, streaming
        self._answer: list[str] = []
        self._thinking: list[str] = []
        self._calls = ""
        self._kept_from = 0
        """Where the text starts that is not in `_answer` yet."""
        self._mentions: list[int] = []

    def scan(self) -> Separated:
        text, at = self._text, 0
        if (analysis := _TOKENLESS_ANALYSIS.match(text)) and (analysis[2] is not None or self._streaming):
            self._thinking.append(analysis[1])
            if not analysis[2]:
                return Separated("", analysis[1], text[analysis.end() :])
            at = self._kept_from = analysis.end()
        may_have_marks = _PART_OF_A_MARK.search(text)
        while may_have_marks and len(self._mentions) < _MAX_MENTIONS and (mark := _MARK.search(text, at)):
            if mark["fence"]:
                at = block_end(text, mark) or len(text)
            elif mark["span"] or (end := self._handle(mark)) is None:
                at = mark.end()
            else:
                at = self._kept_from = end
        answer = "".join([*self._answer, text[self._kept_from :]])
        thinking = "\n".join(filter(None, map(str.strip, self._thinking)))
        is_mid_sentence = answer.endswith(" ") and answer.rstrip(" ")[-1:].isalpha()
        return Separated(answer.strip() if self._kept_from else answer, thinking, self._calls, is_mid_sentence)

    def _handle(self, mark: re.Match[str]) -> int | None:
        text, start = self._text, mark.start()
        near = text[max(self._kept_from, start - _CONTEXT_CHARS) : start]
        before = near.rpartition("\n")[2]
        if box := _BOX.match(text, start):
            self._answer += [text[self._kept_from : start], box[1]]
            return box.end()
        if self._streaming and len(text) - mark.end() < _LOOKAHEAD_CHARS:  # what follows tells a tag from a mention
            return self._drop(mark, len(text))
        in_sentence = bool(_MID_SENTENCE.search(before))
        if _EXAMPLE_LINE.match(before) and (in_sentence or not any(map(str.isalpha, before))):
            end = None
        elif mark["call"] or mark["bare"]:
            end = self._call(mark, in_sentence)
        elif mark["opener"]:
            end = None if in_sentence else self._opener(mark, before)
        else:
            end = None if self._is_mention(mark, before, in_sentence) else self._token(mark)
        if end is None:
            self._mentions.append(start)
        return end

    def _drop(self, mark: re.Match[str], end: int) -> int:
        self._answer.append(self._text[self._kept_from : mark.start()])
        return end

    def _is_mention(self, mark: re.Match[str], before: str, in_sentence: bool) -> bool:
        text, end = self._text, mark.end()
        is_last = not text[end : end + _CONTEXT_CHARS].strip()
        if mark[0] == "</s>" and "<s>" in text:
            return True
        if self._mentions and self._mentions[-1] >= mark.start() - len(before):  # as in "<think>...</think>"
            return bool(mark["closer"]) or in_sentence or not is_last
        if in_sentence and mark["token"] and before.endswith(" ") and _TURN_ENDS.match(text, end):
            return bool(_INTRODUCES_TOKEN.search(before))
        if in_sentence:  # a script without spaces puts none before a real tag either
            return before.endswith(" ") or not (is_last or text[end].isspace())
        starts_sentence = not before.strip() or (before.endswith(" ") and bool(_SENTENCE_END.search(before)))
        return starts_sentence and not mark["channel"] and bool(_SENTENCE_GOES_ON.match(text, end))

    def _opener(self, mark: re.Match[str], before: str) -> int | None:
        text, tag = self._text, mark[0].lower()
        if before.strip() and not (before[-1].isalnum() or _SENTENCE_END.search(before)):
            return None
        if tag in _LEADING_THINKING and (self._mentions or text[self._kept_from : mark.start()].strip()):
            return None
        closer = self._closer(_CLOSERS[tag], mark.end())
        thinking = text[mark.end() : closer.start() if closer else None]
        reads_on = _SENTENCE_GOES_ON.match(text, mark.end()) or not thinking.strip("… ")
        if closer and reads_on and "\n" not in thinking and thinking and _SENTENCE_GOES_ON.match(text, closer.end()):
            return None
        if not closer and reads_on and thinking and not self._streaming:
            return None
        self._thinking.append(thinking)
        return self._drop(mark, closer.end() if closer else len(text))

    def _closer(self, tag: str, at: int) -> re.Match[str] | None:
        """Find the end of a think block, whose own text may talk about the tag."""
        text, first = self._text, None
        for found in islice(re.compile(re.escape(tag), re.IGNORECASE).finditer(text, at), _MAX_MENTIONS):
            is_quoted = text[found.start() - 1] in " `\"'" and _SENTENCE_GOES_ON.match(text, found.end())
            if not is_quoted:
                return found
            first = first or found
        return None if self._streaming else first

    def _token(self, mark: re.Match[str]) -> int:
        text, end = self._text, self._drop(mark, mark.end())
        if mark["other_turn"]:  # the model has run past its turn, and makes up the next
            return len(text)
        if mark["name"] == "final" or (mark["closer"] and not self._thinking):  # the template wrote the opening
            self._thinking += ["".join(self._answer)]
            self._answer.clear()
        elif mark["channel"] and (last := _CHANNEL_END.search(text, end)):
            self._thinking.append(text[end : last.start()])
            return last.start()
        return end

    def _call(self, mark: re.Match[str], in_sentence: bool) -> int | None:
        text = self._text
        if mark["bare"] and not self._is_tool(mark["tool"] or mark["function"]):
            return None
        if not self._streaming:
            calls, end = read_calls(text, mark.start())
            if mark["function"] and not calls:
                return None
            is_mention: object
            if calls:
                is_mention = _SENTENCE_GOES_ON.match(text, end) or (in_sentence and _WORD.match(text, end))
            elif in_sentence:
                is_mention = not _CALL_BODY.match(text, mark.end()) or _CLOSED_MID_SENTENCE.match(text, mark.end())
            else:
                is_mention = _SENTENCE_GOES_ON.match(text, mark.end())
            if is_mention or (not self._thinking and _LONE_CLOSER.search(text, end)):
                return None
        elif _SENTENCE_GOES_ON.match(text, mark.end()):
            return None
        self._calls = text[mark.start() :]
        return self._drop(mark, len(text))
