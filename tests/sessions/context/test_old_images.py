from itertools import pairwise

from gateway.agent.models.entries import AssistantMessage, Header, Image, ToolResult, UserMessage
from gateway.agent.prompt import build_request
from gateway.sessions.context import old_images


def requests_for(messages):
    entries = [Header(model="m", system="s")]
    for message in messages:
        entries.append(message)
        entries = old_images.view_without(entries) or entries
        yield list(build_request(entries).messages)
        entries.append(AssistantMessage.of("Seen."))


def images(count, size):
    return (Image(media_type="image/jpeg", data="A" * size),) * count


def test_photos_leave_several_at_once_so_that_most_requests_extend_the_last():
    requests = list(requests_for([UserMessage(content="Look.", images=images(1, 1_500_000))] * 30))
    counts = [sum(len(getattr(message, "images", ())) for message in request) for request in requests]
    assert max(counts) == 10 and min(counts[10:]) == 5 and all(request[-1].images for request in requests)
    assert sum(later[: len(earlier)] != earlier for earlier, later in pairwise(requests)) == 4


def test_a_new_album_stays_whole_and_small_screenshots_are_counted():
    old, album = (UserMessage(content="Look.", images=images(count, 1_500_000)) for count in (2, 10))
    *_, [first, _, last] = requests_for([old, album])
    assert last == album and first.images == () and first.attached.count(old_images.LEFT_OUT) == 2
    *_, request = requests_for([ToolResult(call_id="1", name="browser", content="A page.", images=images(1, 9))] * 81)
    assert sum(len(getattr(message, "images", ())) for message in request) == 40
