from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.routing import Grants, role_of, route
from tests.routing.origins import dm, group


@pytest.fixture(scope="module")
def routed(configured):
    config = configured(admins=["telegram:222"])
    return lambda origin: route(config, origin, role_of(config, Grants(), origin))


@pytest.mark.parametrize(
    ("origin", "key", "audience"),
    [
        (dm("telegram", "111"), "main", "owner"),
        (dm("support", "111"), "main", "owner"),
        (dm("slack", "U111", thread="1.2"), "main", "owner"),
        (dm("telegram", "111", thread="7"), "main:telegram:direct:111:topic:7", "owner"),
        (dm("telegram", "222", thread="7"), "telegram:direct:222:topic:7", "direct:telegram:222"),
        (dm("terminal", "owner"), "main", "owner"),
        (dm("slack", "111"), "slack:direct:111", "direct:slack:111"),
        (dm("telegram", "222"), "telegram:direct:222", "direct:telegram:222"),
        (dm("support", "7"), "support:direct:7", "direct:support:7"),
        (group("telegram", "-1", user="111"), "telegram:group:-1", "group:telegram:-1"),
        (group("support", "-1", thread="42"), "support:group:-1:topic:42", "group:support:-1"),
        (group("slack", "C1", thread="1.20"), "slack:group:C1:thread:1.20", "group:slack:C1"),
        (group("discord", "1", thread="2"), "discord:group:1:thread:2", "group:discord:1"),
        (
            group("discord", "1", thread="2", private_thread=True),
            "discord:group:1:thread:2",
            "group:discord:1:thread:2",
        ),
    ],
)
def test_keys_and_audiences(routed, origin, key, audience):
    assert (routed(origin).session_key, routed(origin).audience) == (f"agent:main:{key}", audience)


def test_the_main_key_can_be_renamed(configured):
    config = configured(session={"mainKey": "home"})
    assert route(config, dm("telegram", "111"), "owner").session_key == "agent:main:home"


# Ids made of the parts of a key, since those are the ones that could pass for another.
ids = st.lists(st.sampled_from(["1", "a", "A", ":", "%3A", ":thread:", ":topic:", "main"]), min_size=1, max_size=3).map(
    "".join
)


@given(st.lists(ids, min_size=2, max_size=3, unique=True))
def test_different_people_and_places_never_share_a_key_or_an_audience(routed, some):
    first, second = some[:2]
    lookalikes = [f"{first}:thread:{second}", f"{first}:topic:{second}", first.replace(":", "%3A"), first.swapcase()]
    channels, names = ("telegram", "support", "discord"), {*some, *lookalikes} - {"111"}
    chats = [make(channel, name) for make in (dm, group) for channel in channels for name in names]
    threads = [replace(chat, thread=second, private_thread=True) for chat in chats if chat.kind == "group"]
    routes = [routed(origin) for origin in (dm("telegram", "111"), *chats, *threads)]
    assert len({each.session_key for each in routes}) == len({each.audience for each in routes}) == len(routes)


@given(st.sampled_from(["telegram", "slack", "discord"]), ids, ids, st.sampled_from(["7", "111", "222"]))
def test_a_public_thread_extends_its_groups_key_and_shares_its_audience(routed, channel, chat, thread, user):
    parent, child = routed(group(channel, chat)), routed(group(channel, chat, thread=thread, user=user))
    assert child.session_key.startswith(f"{parent.session_key}:")
    assert child.audience == parent.audience
