import json
import re

from hypothesis import given
from hypothesis import strategies as st

from gateway.agent.models.endpoint import Endpoint
from gateway.agent.models.entries import AssistantMessage, ToolCall, UserMessage
from gateway.agent.models.messages import to_prompt
from tests.agent.models.asking import HELLO, request, results
from tests.loopback.model_openai import OpenAI

texts = st.text(max_size=4)
calls = st.builds(
    ToolCall,
    id=st.sampled_from(["call_0", "a:b", "x" * 50]),
    name=texts,
    arguments=texts | st.sampled_from(["{}", '{"a": NaN}', '{"a": "\\ud83d"}', "[" * 5000]),
)
replies = st.builds(AssistantMessage, content=texts, calls=st.lists(calls, max_size=3, unique_by=lambda call: call.id))
steps = st.builds(lambda text: [UserMessage(content=text)], texts) | st.builds(
    lambda reply, text: [reply, *results(reply, text)], replies, texts
)


def sent(history, provider, name="main"):
    messages = to_prompt(request(*history), Endpoint(name, provider, "fake", None, "key", None, {}, {}))["messages"]
    return [{key: value for key, value in message.items() if key != "cache_control"} for message in messages]


@given(st.lists(steps, min_size=2, max_size=6), st.sampled_from(["openai", "anthropic", "mistral"]))
def test_any_history_is_valid_and_extends_the_request_before_it(steps, provider):
    before, after = (
        sent([HELLO, *(entry for step in part for entry in step)], provider) for part in (steps[:-1], steps)
    )
    assert after[: len(before)] == before
    seen = OpenAI().read({"model": "fake", "messages": after})
    replayed = [call for message in seen.messages for call in message.calls]
    json.dumps([after, [call.arguments for call in replayed]], ensure_ascii=False, allow_nan=False).encode()
    assert len({call.id for call in replayed}) == len(replayed)
    assert all(re.fullmatch(r"[A-Za-z0-9]{9}" if provider == "mistral" else r"[\w-]+", call.id) for call in replayed)


def test_signatures_go_back_only_to_their_model():
    signature = {"extra_content": {"google": {"thought_signature": "sealed"}}}
    reply = AssistantMessage(
        calls=[ToolCall(id="a", name="read", arguments="{}", provider_fields=signature)],
        thinking_blocks=[{"type": "reasoning.encrypted", "data": "sealed"}],
        model="main",
    )
    history = [HELLO, reply, *results(reply)]
    assert json.dumps(sent(history, "openai")).count("sealed") == 2
    assert "sealed" not in json.dumps(sent(history, "openai", "fallback"))
