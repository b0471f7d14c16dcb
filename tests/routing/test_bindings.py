from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.config import Binding
from gateway.routing import route
from gateway.routing.bindings import reasons, winner
from tests.routing.origins import dm, group

HERE = group("discord", "10", thread="20", space="30", roles=("40", "41"))
# Most specific first: a field, a value that holds for HERE, and one that doesn't.
FIELDS = [
    ("thread", "20", "21"),
    ("peer", {"kind": "group", "id": "10"}, {"kind": "group", "id": "11"}),
    ("roles", ["41", "49"], ["49"]),
    ("guild_id", "30", "31"),
    ("channel", "discord", "slack"),
]
matches = st.fixed_dictionaries({}, optional={name: st.sampled_from([yes, yes, no]) for name, yes, no in FIELDS})


@pytest.fixture(scope="module")
def bound(configured):
    config = configured()
    return lambda matches: config.model_copy(update={"bindings": [Binding(agent_id="a", match=m) for m in matches]})


def holds(match):
    return all(match.get(name, yes) == yes for name, yes, _ in FIELDS)


def rank(match):
    return next((place for place, (name, _, _) in enumerate(FIELDS) if name in match), len(FIELDS))


@given(st.lists(matches, max_size=8))
def test_the_most_specific_match_wins_and_file_order_breaks_ties(bound, rules):
    ranked = sorted((rank(match), index) for index, match in enumerate(rules) if holds(match))
    assert winner(bound(rules), HERE) == (ranked[0][1] if ranked else None)


@given(st.lists(matches, max_size=8))
def test_the_explanation_agrees_with_the_choice(bound, rules):
    best = winner(bound(rules), HERE)
    for index, (match, reason) in enumerate(zip(rules, reasons(bound(rules), HERE), strict=True)):
        assert reason.startswith("it matches" if holds(match) else "it needs")
        assert (holds(match) and ", but " not in reason) == (index == best)
        if holds(match) and index != best:
            assert reason.endswith("comes first" if rank(match) == rank(rules[best]) else "more specific")


@given(st.lists(matches, max_size=8))
def test_a_thread_that_no_rule_names_follows_its_parent(bound, rules):
    config = bound(rules)
    assert winner(config, replace(HERE, thread="99")) == winner(config, replace(HERE, thread=None))


def agent(config, origin):
    return route(config, origin, "guest").agent_id


def bindings(**matches):
    return [{"agentId": agent, "match": match} for agent, match in matches.items()]


def test_channel_and_peer_match_a_message_with_thread_guild_and_roles(configured):
    config = configured(bindings=bindings(a={"channel": "discord", "peer": {"kind": "group", "id": 10}}))
    assert agent(config, HERE) == "a"


@pytest.mark.parametrize(("word", "agents"), [("channel", "a main"), ("dm", "main a"), ("DM", "main a")])
def test_other_words_for_a_kind(configured, word, agents):
    config = configured(bindings=bindings(a={"peer": {"kind": word, "id": "X1"}}))
    assert [agent(config, group("slack", "X1")), agent(config, dm("slack", "X1"))] == agents.split()


def test_ids_keep_their_case(configured):
    config = configured(bindings=bindings(a={"peer": {"id": "C01aBc"}}))
    assert route(config, group("slack", "C01aBc"), "guest").session_key == "agent:a:slack:group:C01aBc"
    assert agent(config, group("slack", "c01abc")) == "main"


def test_with_no_match_the_default_agent_answers(configured):
    config = configured(
        agents={"list": [{"id": "a"}, {"id": "b", "default": True}]}, bindings=bindings(a={"channel": "support"})
    )
    assert [agent(config, dm(channel, "7")) for channel in ("support", "telegram", "terminal")] == ["a", "b", "b"]


def test_a_kind_of_chat_ranks_between_team_and_channel(configured):
    config = configured(bindings=bindings(a={"channel": "slack"}, b={"peer": {"kind": "group"}}, c={"teamId": "T1"}))
    origins = [dm("slack", "U7"), group("slack", "C1", space="T2"), group("slack", "C1", space="T1")]
    assert [agent(config, origin) for origin in origins] == ["a", "b", "c"]


def test_a_guild_is_not_a_team(configured):
    config = configured(bindings=bindings(a={"guildId": "1"}, b={"teamId": "1"}))
    assert [agent(config, group(channel, "5", space="1")) for channel in ("discord", "slack")] == ["a", "b"]


def test_a_persons_binding_does_not_follow_them_into_a_group(configured):
    config = configured(bindings=bindings(a={"peer": {"id": "7"}}))
    assert (agent(config, dm("telegram", "7")), agent(config, group("telegram", "-1", user="7"))) == ("a", "main")


def test_only_on_discord_can_a_peer_be_a_thread(configured):
    config = configured(bindings=bindings(a={"peer": {"id": "10"}}, b={"peer": {"id": "20"}}))
    assert (agent(config, HERE), agent(config, group("telegram", "10", thread="20"))) == ("b", "a")


@pytest.mark.parametrize("id", ["-5", "-1005"])
def test_a_group_that_became_a_supergroup_keeps_its_binding_and_session(configured, id):
    config = configured(bindings=bindings(a={"peer": {"id": id}}))
    moved = route(config, group("telegram", "-1005", former_chats=("-5",)), "guest")
    assert (moved.session_key, moved.audience) == ("agent:a:telegram:group:-5", "group:telegram:-5")


def test_the_winning_binding_overrides_four_settings(configured):
    overrides = {"requireMention": False, "followThreads": False, "allowBots": [], "streaming": False}
    config = configured(
        {"allowBots": ["B1"]},
        bindings=[{"agentId": "a", "match": {"channel": "slack"}} | overrides, *bindings(b={"peer": {"id": "C2"}})],
    )
    routes = [route(config, group("slack", chat), "guest") for chat in ("C1", "C2")]
    assert [(r.require_mention, r.follow_threads, r.allow_bots, r.streaming) for r in routes] == [
        (False, False, (), False),
        (True, True, ("B1",), True),
    ]
