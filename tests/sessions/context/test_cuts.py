import json

from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.agent.models.entries import AssistantMessage, Header, ToolCall, ToolResult, ToolSchema, Usage, UserMessage
from gateway.agent.sizes import Sizes, measure
from gateway.config import CompactionSettings
from gateway.sessions.context import cuts

texts = st.builds(
    lambda unit, count: unit * count, st.sampled_from(["word ", "汉字"]), st.sampled_from([1, 30, 400, 9000])
)


@st.composite
def exchanges(draw):
    calls = [
        ToolCall(id=str(number), name="write", arguments=json.dumps({"content": draw(texts)}))
        for number in range(draw(st.sampled_from([1, 1, 3, 12])))
    ]
    results = [ToolResult(call_id=call.id, name="write", content=draw(texts)) for call in calls]
    return [AssistantMessage(content=draw(texts), calls=tuple(calls)), *results]


@st.composite
def transcripts(draw):
    view = []
    for tag in [*[""] * draw(st.integers(0, 5)), *["live"] * draw(st.integers(1, 3))]:
        view.append(UserMessage(content=draw(texts), preface=draw(texts), tag=tag))
        for exchange in draw(st.lists(exchanges(), max_size=3)):
            view += exchange
        view += [] if tag else [AssistantMessage(content=draw(texts))]
    return view


def is_live(message):
    return getattr(message, "tag", "") == "live"


@settings(max_examples=150)
@given(transcripts(), st.integers(4000, 60_000), st.booleans())
def test_what_is_kept_fits_pairs_its_calls_and_holds_the_request(view, window, summarise):
    sizes = Sizes(CompactionSettings(), window, header=1500)
    space = cuts.Space(sizes.limit - sizes.header, sizes.room, sizes.keep, sizes.summary)
    cut = cuts.plan(view, is_live, space, summarise=summarise)
    assert cuts.size_of(cut.kept) + (space.summary if cut.old else 0) <= space.limit
    open_calls = set()
    for message in cut.kept:
        if isinstance(message, ToolResult):
            open_calls.remove(message.call_id)
        else:
            assert not open_calls
            open_calls = {call.id for call in getattr(message, "calls", ())}
            assert all(isinstance(json.loads(call.arguments), dict) for call in getattr(message, "calls", ()))
    assert not open_calls
    request, kept = list(filter(is_live, view)), list(filter(is_live, cut.kept))
    if cuts.size_of(request) <= space.limit - space.summary:
        assert kept == request
    for message in request:
        assert message.content in [each.content for each in kept] or any(
            message.content in f for f in cut.files.values()
        )


def test_only_what_is_new_is_estimated():
    tools = tuple(ToolSchema(name=f"t{n}", description="x" * 400, parameters={}) for n in range(50))
    entries = [Header(model="m", system="s", tools=tools), UserMessage(content="hello")]
    entries += [AssistantMessage(content="hi", usage=Usage(input_tokens=3000)), UserMessage(content="x" * 400)]
    assert measure(entries[:2]).total > 5000
    assert 3100 <= measure(entries).total <= 3120


def test_the_settings_shrink_to_fit():
    large, small = Sizes(CompactionSettings(), 100_000, 2000), Sizes(CompactionSettings(), 8000, 2000)
    assert (large.threshold, large.keep, large.flush_at) == (80_000, 10_000, 76_000)
    assert (small.threshold, small.keep, small.flush_at) == (6000, 1000, 5000)
    assert Sizes(CompactionSettings(), 1_000_000).threshold == Sizes(CompactionSettings(), None).threshold == 120_000
    assert Sizes(CompactionSettings(reserve_tokens=9000), 20_000).threshold == 11_000
