import base64

import pytest

from gateway.agent.models.entries import Image, ToolResult, UserMessage
from gateway.agent.models.images import LEFT_OUT
from tests.agent.models.asking import HELLO, ask, failure_of
from tests.backends.media.samples import picture
from tests.loopback.model import Call, Fail, Say
from tests.loopback.model_anthropic import cache_markers


def image(width, media_type="image/png", cut=None):
    return Image(media_type=media_type, data=base64.b64encode(picture((width, 10))[:cut]).decode())


def look(*images):
    return UserMessage(content="look", images=images)


def widths(seen):
    return [each.size[0] for each in seen.images]


def unmarked(value):
    if isinstance(value, list):
        return [unmarked(each) for each in value]
    if isinstance(value, dict):
        return {key: unmarked(each) for key, each in value.items() if key != "cache_control"}
    return value


async def test_images_of_people_and_tools_arrive_and_each_request_repeats_the_last(model, server, protocol):
    server.script = lambda seen: "done" if seen.results else Say(calls=[Call("read"), Call("read")])
    history = [look(image(1), image(2))]
    history.append(reply := await ask(model, *history))
    for width, call in enumerate(reply.calls, 3):
        history.append(ToolResult(call_id=call.id, name="read", content=f"shot {width}", images=(image(width),)))
    history += [await ask(model, *history), look(image(5))]
    await ask(model, *history)
    first, second, third = server.requests
    assert [widths(seen) for seen in server.requests] == [[1, 2], [1, 2, 3, 4], [1, 2, 3, 4, 5]]
    assert (second.results, second.last_user, server.refusals) == (["shot 3", "shot 4"], "look", [])
    for earlier, later in ((first, second), (second, third)):
        sent = unmarked(earlier.body.get("input") or earlier.body["messages"])
        assert unmarked(later.body.get("input") or later.body["messages"])[: len(sent)] == sent
    assert protocol != "anthropic" or [cache_markers(seen.body) for seen in server.requests] == [2, 3, 3]
    assert model.facts.takes_images


async def test_an_estimate_does_not_count_an_images_bytes_as_words(server, catalog_of):
    model = catalog_of({"main": server.settings() | {"params": {"stream_options": None}}}).get("main")
    large = Image(media_type="image/png", data=base64.b64encode(picture((500, 500), compress_level=0)).decode())
    usage = (await ask(model, look(large))).usage
    assert (usage.estimated, 1600 < usage.input_tokens < 1800) == (True, True)


async def test_a_model_listed_as_blind_gets_a_placeholder(server, catalog_of):
    model = catalog_of({"main": server.settings(name="o3-mini") | {"price": None}}).get("main")
    await ask(model, look(image(1)))
    assert (model.facts.takes_images, server.requests[0].last_user, server.refusals) == (False, f"look\n{LEFT_OUT}", [])


@pytest.mark.parametrize("status", [400, 404, 500])
async def test_a_server_that_refuses_images_is_asked_only_once(model, server, status):
    server.blind, server.script = status, lambda seen: "fine"
    history = [look(image(1))]
    await ask(model, *history, await ask(model, *history), look(image(2)))
    assert (len(server.refusals), model.facts.takes_images) == (1, False)
    assert [seen.text.count(LEFT_OUT) for seen in server.requests] == [1, 2]


async def test_one_bad_image_does_not_blind_a_model_that_sees(model, server):
    await ask(model, look(image(1)))
    history = [look(image(2, cut=45))]
    await ask(model, *history, await ask(model, *history), look(image(3)))
    assert (len(server.refusals), widths(server.requests[-1]), model.facts.takes_images) == (1, [3], True)


async def test_an_image_that_no_provider_takes_is_never_sent(model, server):
    odd = image(1, "image/svg+xml"), image(2, "image/jpeg"), Image(media_type="image/png", data="é")
    await ask(model, look(*odd, image(3)))
    assert (widths(server.requests[0]), server.requests[0].text.count(LEFT_OUT), server.refusals) == ([3], 3, [])


@pytest.mark.parametrize("status", [400, 429, 503])
async def test_a_failure_with_another_cause_is_not_held_against_images(model, server, status):
    server.script = lambda seen: Fail(status)
    await failure_of(ask(model, look(image(1))))
    server.script = lambda seen: "fine"
    await ask(model, look(image(1)))
    assert widths(server.requests[-1]) == [1]


async def test_an_overflow_is_left_to_the_caller(model, server):
    server.context_window = 1
    assert (await failure_of(ask(model, look(image(1))))).kind == "overflow"
    assert len(server.refusals) == 1


@pytest.mark.parametrize(("status", "failures"), [(413, 0), (500, 2)])
async def test_images_that_are_too_much_for_a_server_are_dropped_without_blinding_it(model, server, status, failures):
    server.script = lambda seen: Fail(status) if 1 in widths(seen) else "fine"
    for _ in range(failures):
        await failure_of(ask(model, look(image(1))))
    await ask(model, look(image(1)), await ask(model, look(image(1))), HELLO, look(image(2)))
    assert widths(server.requests[-1]) == [2]


@pytest.mark.parametrize("message", ["tool_use_failed", "Prompt exceeds max length", "Your credit balance is too low"])
async def test_a_failure_with_a_known_cause_is_not_blamed_on_images(model, server, message):
    server.script = lambda seen: Fail(400, message=message) if seen.images else "fine"
    await failure_of(ask(model, look(image(1))))
    assert model.facts.takes_images is None
