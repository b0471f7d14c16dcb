"""Reads tool calls that a model wrote as text, in its chat template's own format, because the server did not."""

import ast
import json
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gateway.util.patterns import lazy_pattern

_BAR = "[|｜]"
_PREFIX = rf"(?:\w{{1,12}}:|{_BAR}{{1,2}}DSML{_BAR}{{1,2}})?"  # as in <minimax:tool_call>
_WRAPPER = rf"{_PREFIX}(?:tool_calls?|function_calls?|tool_use|tool_code|TOOLCALL)"
_INVOKE = rf"<{_PREFIX}(?:function=|(?:invoke|function) name=)"
_NAME = r"[\w.:-]{1,100}"
_NAME_KEYS = ("name", "tool", "tool_name", "function")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")

OPENER = (
    rf"<{_WRAPPER}>|{_INVOKE}|\[TOOL_CALLS\]|\[TOOL_REQUEST\]|<\|(?:tool_call|python_tag|START_ACTION)\|?>"
    rf"|<{_BAR}tool[_▁]calls?(?:_section)?[_▁](?:begin|start){_BAR}>"
)
"""A pattern for the tags with which calls start."""

_OPENER = lazy_pattern(OPENER)
_BETWEEN = lazy_pattern(
    rf"(?:[\s,;]|</?{_WRAPPER}>|</function>|<{_BAR}[\w▁]+{_BAR}?>|<\w+\|>|</s>|```\w*|\[(?:END_)?TOOL_(?:CALLS|REQUEST)\])*"
)
_ELEMENT = lazy_pattern(rf"""{_INVOKE}["']?([^<>"'\n]{{1,100}})["']?>\s*""")
_ELEMENT_END = lazy_pattern(rf"\s*</{_PREFIX}(?:function|invoke|tool_call)>")
_PARAMETER = lazy_pattern(
    rf"""\s*<{_PREFIX}parameter(?:=| name=)["']?([^<>"'\s]+)[^<>]*>\n?(.*?)\n?</{_PREFIX}parameter>""", re.DOTALL
)
_PAIR = lazy_pattern(r"\s*<arg_key>([^<>]*)</arg_key>\s*<arg_value>(.*?)</arg_value>", re.DOTALL)
_PAIRS_START = lazy_pattern(rf"({_NAME})\s*(?=<arg_key>|</tool_call>)")
_PAIRS_END = lazy_pattern(r"\s*</tool_call>")
_HEAD = lazy_pattern(
    rf"(?:function<{_BAR}tool▁sep{_BAR}>|call:|(?:assistant)? ?(?:<\|channel\|>)?(?:commentary|analysis)? ?to=)?"
    rf"({_NAME})"
    rf"(?:\s|<{_BAR}[\w▁]+{_BAR}>|\[CALL_ID\]\w*|\[ARGS\]|```|json=?|commentary|analysis|code){{0,12}}(?=\{{)"
)
_GEMMA_OBJECT = lazy_pattern(r"(\{.*?\})\s*<tool_call\|>", re.DOTALL)
_GEMMA_PIECE = lazy_pattern(r'<\|"\|>(.*?)<\|"\|>|([A-Za-z_]\w*)(?=:)', re.DOTALL)
_PYTHON = lazy_pattern(rf"\[?\s*[\w.]+\(.*?\)\s*\]?(?=\s*(?:<{_BAR}|</{_WRAPPER}>|\Z))", re.DOTALL)
_JSON = json.JSONDecoder(strict=False)  # small models put real line breaks in strings
_UNREADABLE = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


@dataclass(frozen=True)
class WrittenCall:
    name: str
    arguments: object


_Found = tuple[list[WrittenCall], int]


def read_calls(text: str, at: int) -> _Found:
    """Read the calls that start at `at`. Returns them, and where the rest of the text starts."""
    calls: list[WrittenCall] = []
    while (start := _skip(text, at)) < len(text) and (found := _read_one(text, start)):
        calls += found[0]
        at = found[1]
    if start == len(text):
        return calls, start
    unread = _OPENER.search(text, at, start)
    return calls, unread.start() if unread else len(text[:start].rstrip(" \n,;"))


def has_opener(text: str) -> bool:
    return bool(_OPENER.search(text))


def value_of(written: str) -> object:
    """The value that a string spells in JSON, or as a Python literal. The string itself if it spells none."""
    try:
        return _as_json_value(_JSON.decode(written))
    except _UNREADABLE:
        try:
            return _literal(_expression(written))
        except _UNREADABLE:
            return written


def _expression(source: str) -> ast.expr:
    with warnings.catch_warnings(action="ignore"):  # of escapes such as \d
        return ast.parse(source.strip(), mode="eval").body


def _literal(node: ast.expr) -> object:
    return _as_json_value(ast.literal_eval(node))


def _as_json_value(value: object) -> object:
    return json.loads(json.dumps(value, allow_nan=False))  # refuses what JSON has no form for, such as NaN or a set


def _skip(text: str, at: int) -> int:
    between = _BETWEEN.match(text, at)
    return between.end() if between else at


def _read_one(text: str, at: int) -> _Found | None:
    for read in _FORMATS:
        try:
            if found := read(text, at):
                return found
        except _UNREADABLE:
            continue
    return None


def _json(text: str, at: int) -> _Found | None:
    """`{"name": …, "arguments": …}` or a list of them: Hermes, Llama, Granite and older Mistral."""
    if text[at] not in "[{":
        return None
    value, end = _JSON.raw_decode(text, at)
    return [_from_object(each) for each in (value if isinstance(value, list) else [value])], end


def _from_object(given: Any) -> WrittenCall:
    fields = dict(given["function"] if "function" in given and isinstance(given["function"], dict) else given)
    name = next((fields.pop(key) for key in _NAME_KEYS if key in fields), None)
    if not isinstance(name, str):
        raise ValueError("a call has a name")
    return WrittenCall(name, next((fields[key] for key in _ARGUMENT_KEYS if key in fields), fields))


def _element(text: str, at: int) -> _Found | None:
    """`<function=NAME>` or `<invoke name="NAME">`, around JSON or parameters: Qwen, Llama, MiniMax and DeepSeek."""
    if not (start := _ELEMENT.match(text, at)):
        return None
    if not text.startswith("{", start.end()):
        return _with_pairs(text, start, _PARAMETER, _ELEMENT_END)
    arguments, end = _JSON.raw_decode(text, start.end())
    return [WrittenCall(start[1], arguments)], end


def _pairs(text: str, at: int) -> _Found | None:
    """`NAME<arg_key>…</arg_key><arg_value>…</arg_value>`: GLM."""
    start = _PAIRS_START.match(text, at)
    return start and _with_pairs(text, start, _PAIR, _PAIRS_END)


def _with_pairs(text: str, start: re.Match[str], pair: re.Pattern[str], closer: re.Pattern[str]) -> _Found | None:
    arguments, at = {}, start.end()
    while found := pair.match(text, at):
        arguments[found[1].strip()], at = found[2], found.end()
    end = closer.match(text, at)
    return end and ([WrittenCall(start[1], arguments)], end.end())


def _name_then_object(text: str, at: int) -> _Found | None:
    """A name, some tokens, and an object: gpt-oss, Mistral, Kimi and DeepSeek, and Gemma with its own quotes."""
    if not (head := _HEAD.match(text, at)):
        return None
    if head[0].startswith("call:") and (gemma := _GEMMA_OBJECT.match(text, head.end())):
        quoted = _GEMMA_PIECE.sub(lambda piece: json.dumps(piece[2] or piece[1]), gemma[1])
        return [WrittenCall(head[1], _JSON.decode(quoted))], gemma.end()
    arguments, end = _JSON.raw_decode(text, head.end())
    return [WrittenCall(head[1], arguments)], end


def _python(text: str, at: int) -> _Found | None:
    """`[NAME(key="value")]`: Llama and LFM."""
    if not (source := _PYTHON.match(text, at)):
        return None
    tree, calls = _expression(source[0]), []
    for node in tree.elts if isinstance(tree, ast.List) else [tree]:
        if not isinstance(node, ast.Call) or node.args:
            return None
        arguments = {each.arg: _literal(each.value) for each in node.keywords}
        calls.append(WrittenCall(ast.unparse(node.func).removesuffix(".call"), arguments))
    return calls, source.end()


_FORMATS: tuple[Callable[[str, int], _Found | None], ...] = (_json, _element, _pairs, _name_then_object, _python)
