import json
import re

from hypothesis import given
from hypothesis import strategies as st

from gateway.agent.models.call import call_of
from gateway.agent.models.endpoint import Endpoint
from gateway.agent.models.entries import AssistantMessage, ToolCall, UserMessage
from gateway.agent.models.facts import UNKNOWN
from tests.agent.models.asking import HELLO, request, results
from tests.loopback.model_anthropic import Anthropic
from tests.loopback.model_openai import OpenAI
from tests.loopback.model_responses import Responses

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
    endpoint = Endpoint(name, provider, "fake", None, "key", None, {}, {}, "responses" if provider == "xai" else None)
    body = call_of(request(*history, max_output_tokens=99), endpoint, endpoint.profile(), UNKNOWN, ()).body
    return {name: value for name, value in body.items() if value is not None}


def blocks(body):
    """A request's conversation, without what differs from one request to the next by design."""
    text = json.dumps(body.get("input") or body["messages"]).replace(', "cache_control": {"type": "ephemeral"}', "")
    return [block for each in json.loads(text) for block in (each["content"] if "system" in body else [each])]


SERVERS = {"openai": OpenAI(), "anthropic": Anthropic(), "mistral": OpenAI(), "xai": Responses()}


@given(st.lists(steps, min_size=2, max_size=6), st.sampled_from(list(SERVERS)))
def test_any_history_is_valid_and_extends_the_request_before_it(steps, provider):
    before, after = (
        sent([HELLO, *(entry for step in part for entry in step)], provider) for part in (steps[:-1], steps)
    )
    same = len(blocks(before)) - (provider == "mistral")  # its last turn takes in the next one of the same role
    assert blocks(after)[:same] == blocks(before)[:same]
    seen = SERVERS[provider].read(after)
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
