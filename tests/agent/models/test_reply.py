import re

import pytest

from gateway.agent.models.apis.chat import Decoder
from gateway.agent.models.entries import AssistantMessage
from gateway.agent.models.profiles import PORTABLE_ID
from gateway.agent.models.reply import Reply

A, B = '{"path": "a"}', '{"path": "b"}'


def assemble(*deltas):
    decoder = Decoder(reply := Reply())
    for delta in deltas:
        decoder.add({"choices": [{"delta": delta, "finish_reason": "length"}]})
    return AssistantMessage(parts=reply.parts())


def part(index, call_id, name, arguments):
    return {"tool_calls": [{"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}]}


HABITS = {
    "interleaved": [(0, "a", "read", ""), (1, "b", "read", ""), (0, None, None, A), (1, None, None, B)],
    "no ids": [(0, None, "read", A), (1, None, "read", B)],
    "one id for all": [(0, "a", "read", A), (1, "a", "read", B)],
    "one index for all": [(0, "a", "read", ""), (0, None, None, A), (0, "b", "read", ""), (0, None, None, B)],
    "ids but no indexes": [(None, "a", "read", ""), (None, "b", "read", ""), (None, "a", "", A), (None, "b", "", B)],
    "neither": [(None, None, "read", A), (None, None, "read", B[:3]), (None, None, None, B[3:])],
    "the name in every fragment": [(0, "a", "read", A[:4]), (0, "a", "read", A[4:]), (1, "b", "read", B)],
    "a closing fragment with the name": [(0, "a", "read", A), (0, "a", "read", ""), (1, "b", "read", B)],
    "a new id in every fragment": [(0, "a", "read", A[:4]), (0, "x", None, A[4:]), (1, "b", "read", B)],
    "odd ids and indexes": [(-1, "functions.read:0", "read", A), (7, "x" * 99, "read", B)],
    "objects for arguments": [(0, 1, "read", {"path": "a"}), (1, 2, "read", {"path": "b"})],
}


@pytest.mark.parametrize("habit", HABITS)
def test_two_calls_survive_each_habit_of_servers(habit):
    calls = assemble(*(part(*fragment) for fragment in HABITS[habit])).calls
    assert [(call.name, call.arguments) for call in calls] == [("read", A), ("read", B)]
    assert len({call.id for call in calls}) == 2
    assert all(re.fullmatch(PORTABLE_ID, call.id) for call in calls)


def test_an_emoji_split_between_chunks_is_whole_again():
    assert assemble({"content": "\ud83c"}, {"content": "\udf0d \ud83c"}).content == "🌍 \ufffd"


def test_thinking_blocks_stay_apart_and_an_unsigned_one_is_dropped():
    fragments = [
        {"type": "thinking", "thinking": "o"},
        {"type": "thinking", "thinking": "ne", "signature": "s"},
        {"type": "redacted_thinking", "data": "d"},
        {"type": "redacted_thinking", "data": "e"},
        {"type": "thinking", "thinking": "cut off"},
    ]
    blocks = tuple(part.block for part in assemble(*({"thinking_blocks": [fragment]} for fragment in fragments)).parts)
    assert blocks == ({"type": "thinking", "thinking": "one", "signature": "s"}, *fragments[2:4], {})
