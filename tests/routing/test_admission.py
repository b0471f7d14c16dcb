import pytest

from gateway.config import ConfigError
from gateway.routing import Grants, admit, role_of, route
from tests.routing.origins import dm, group

NOBODY = Grants()
OPEN = {"dmPolicy": "open", "groupPolicy": "open"}


def verdict(config, origin, grants=NOBODY):
    role = role_of(config, grants, origin)
    return admit(config, grants, origin, role, route(config, origin, role)).verdict


@pytest.mark.parametrize(
    ("origin", "role"),
    [
        (dm("support", "111"), "owner"),
        (dm("terminal", "anyone"), "owner"),
        (dm("slack", "U9"), "owner"),
        (dm("slack", "u111"), "guest"),
        (dm("slack", "111"), "guest"),
        (dm("telegram", "111", is_bot=True), "guest"),
        (dm("slack", "U2"), "admin"),
        (group("discord", "1", roles=("4", "555")), "admin"),
        (group("discord", "1", roles=("666", "555")), "admin"),
        (group("discord", "1", roles=("4", "666")), "member"),
        (group("discord", "1", roles=("666",), is_bot=True), "guest"),
        (group("discord", "1", user="666"), "guest"),
        (group("discord", "1", user="555"), "guest"),
    ],
)
def test_roles(configured, origin, role):
    config = configured(admins=["slack:U2", "discord:role:555"], members=["discord:role:666"])
    assert role_of(config, Grants(owners=frozenset({"slack:U9"})), origin) == role


@pytest.mark.parametrize(
    ("policy", "verdicts"),
    [
        (None, "allow allow allow allow pair"),
        ("allowlist", "allow allow allow allow refuse"),
        ("open", "allow allow allow allow allow"),
        ("disabled", "refuse refuse refuse refuse refuse"),
    ],
)
def test_dm_policies_for_owner_admin_listed_paired_and_stranger(configured, policy, verdicts):
    config = configured({"dmPolicy": policy, "allowFrom": [3]}, admins=["telegram:2"])
    paired = Grants(people=frozenset({("telegram", "4")}))
    assert [verdict(config, dm("telegram", user), paired) for user in ("111", "2", "3", "4", "5")] == verdicts.split()


@pytest.mark.parametrize(
    ("policy", "verdicts"),
    [(None, "allow allow allow refuse"), ("open", "allow allow allow allow"), ("disabled", "refuse " * 4)],
)
def test_group_policies_for_listed_bound_allowed_and_unknown(configured, policy, verdicts):
    config = configured({"groupPolicy": policy, "groups": [1]}, bindings={"agentId": "a", "match": {"peer": {"id": 2}}})
    allowed = Grants(groups=frozenset({("telegram", "3")}))
    assert [verdict(config, group("telegram", chat), allowed) for chat in "1234"] == verdicts.split()


def test_a_grant_holds_for_one_bot(configured):
    grants = Grants(people=frozenset({("telegram", "4")}), groups=frozenset({("telegram", "-1")}))
    assert verdict(configured(), dm("support", "4"), grants) == "pair"
    assert verdict(configured(), group("support", "-1"), grants) == "refuse"


def test_people_and_groups_are_let_in_separately(configured):
    config = configured({"allowFrom": [3], "groups": [-1]})
    assert verdict(config, group("telegram", "-2", user="3")) == "refuse"
    assert verdict(config, group("telegram", "-2", user="111")) == "refuse"
    assert verdict(config, dm("telegram", "7")) == "pair"


def test_a_team_in_allow_from_means_the_authors_own_workspace(configured):
    config = configured({"allowFrom": ["team:T1"]})
    assert [verdict(config, dm("slack", "U7", space="T1", team=team)) for team in ("T1", "T2")] == ["allow", "pair"]


@pytest.mark.parametrize(
    ("blocked", "origin"),
    [
        ("111", dm("telegram", "111")),
        ("7", group("telegram", "-1", user="7")),
        ("-1", group("telegram", "-1", user="111", thread="4")),
        ("-5", group("telegram", "-1005", former_chats=("-5",))),
        ("20", group("discord", "10", thread="20")),
        ("30", group("discord", "10", space="30")),
        ("team:T2", dm("slack", "U7", team="T2")),
    ],
)
def test_block_from_wins_over_everything(configured, blocked, origin):
    assert verdict(configured(OPEN), origin) == "allow"
    assert verdict(configured(OPEN | {"blockFrom": [blocked]}), origin) == "refuse"


def test_a_telegram_topics_number_is_not_a_chat_id(configured):
    assert verdict(configured({"groups": [42]}), group("telegram", "-1", thread="42")) == "refuse"


@pytest.mark.parametrize(
    ("match", "expected"),
    [
        ({}, "refuse"),
        ({"channel": "discord"}, "refuse"),
        ({"peer": {"kind": "group"}}, "refuse"),
        ({"roles": [40]}, "refuse"),
        ({"channel": "slack", "peer": {"id": 10}}, "refuse"),
        ({"peer": {"kind": "direct", "id": 10}}, "refuse"),
        ({"guildId": 30, "roles": [49]}, "refuse"),
        ({"thread": 21}, "refuse"),
        ({"guildId": 30}, "refuse"),
        ({"guildId": 30, "roles": [40]}, "allow"),
        ({"thread": 20}, "allow"),
        ({"peer": {"id": 10}, "thread": 21}, "refuse"),
        ({"peer": {"id": 10}, "roles": [49]}, "refuse"),
        ({"peer": {"id": 10}, "thread": 20}, "allow"),
        ({"peer": {"id": 10}, "roles": [40]}, "allow"),
        ({"peer": {"id": 20}}, "allow"),
    ],
)
def test_which_bindings_open_a_group(configured, match, expected):
    config = configured(bindings={"agentId": "a", "match": match})
    assert verdict(config, group("discord", "10", thread="20", space="30", roles=("40",))) == expected


def test_a_binding_lets_no_person_in(configured):
    config = configured(bindings={"agentId": "a", "match": {"peer": {"kind": "direct", "id": 7}}})
    assert verdict(config, dm("telegram", "7")) == "pair"


def test_a_bot_needs_allow_bots_and_an_allowed_group(configured):
    config = configured({"allowBots": ["B1"], "groups": ["C1"], "dmPolicy": "open"})
    assert verdict(config, group("slack", "C1", user="B1", is_bot=True)) == "allow"
    assert verdict(config, group("slack", "C2", user="B1", is_bot=True)) == "refuse"
    assert verdict(config, group("slack", "C1", user="B2", is_bot=True)) == "refuse"
    assert verdict(config, dm("slack", "B2", is_bot=True)) == "refuse"
    assert verdict(config, dm("slack", "U5", is_bot=True, aliases=("B1",))) == "allow"


def test_a_channel_that_left_the_file_lets_nobody_in(configured):
    assert verdict(configured(OPEN), dm("gone", "111")) == "refuse"


@pytest.mark.parametrize(
    ("channel", "match", "expected"),
    [
        ("telegram", {"thread": 42}, "refuse"),
        ("slack", {"thread": 42}, "refuse"),
        ("slack", {"teamId": "T1"}, "refuse"),
        ("slack", {"teamId": "T1", "thread": 42}, "allow"),
    ],
)
def test_a_thread_id_that_any_chat_may_have_opens_nothing(configured, channel, match, expected):
    config = configured(bindings={"agentId": "a", "match": match})
    assert verdict(config, group(channel, "1", thread="42", space="T1")) == expected


def test_which_list_of_group_senders_holds(configured):
    rules = [
        {"match": {"peer": {"id": -2}}, "groupAllowFrom": [8]},
        {"match": {"peer": {"id": -2}, "thread": 42}},
        {"match": {"peer": {"id": -3}}, "groupAllowFrom": []},
        {"match": {"peer": {"id": -4}}, "groupAllowFrom": ["*"]},
    ]
    bindings = [{"agentId": "a"} | rule for rule in rules]
    config = configured({"groups": [-1], "groupAllowFrom": [7]}, bindings=bindings, admins=["telegram:2"])

    def let_in(chat, **more):
        users = ("111", "2", "7", "8")
        return [user for user in users if verdict(config, group("telegram", chat, user=user, **more)) == "allow"]

    assert let_in("-1") == ["111", "2", "7"]
    assert let_in("-2") == let_in("-2", thread="42") == ["111", "2", "8"]
    assert let_in("-3") == ["111", "2"]
    assert let_in("-4") == ["111", "2", "7", "8"]
    assert let_in("-5") == []
    assert verdict(config, dm("telegram", "7")) == "pair"


def test_group_senders_may_be_teams_and_bots(configured):
    config = configured(OPEN | {"groupAllowFrom": ["team:T1", "B1"], "allowBots": ["B1", "B2"]})
    senders = [{"team": "T1"}, {"team": "T2"}, {"user": "B1", "is_bot": True}, {"user": "B2", "is_bot": True}]
    assert [verdict(config, group("slack", "C1", **sender)) for sender in senders] == ["allow", "refuse"] * 2


@pytest.mark.parametrize("empty", ["${NOT_SET:-}", ["${NOT_SET:-}"], ""])
def test_an_empty_variable_never_lifts_the_list_of_group_senders(configured, empty):
    with pytest.raises(ConfigError, match=r"groupAllowFrom.*empty"):
        configured({"groupAllowFrom": empty})
    with pytest.raises(ConfigError, match=r"groupAllowFrom.*empty"):
        configured(bindings={"agentId": "a", "groupAllowFrom": empty})


@pytest.mark.parametrize(
    ("block", "origin", "expected"),
    [
        (("telegram", "7"), group("support", "-1"), "refuse"),
        (("support", "7"), group("telegram", "-1"), "allow"),
        (("discord", "7"), dm("telegram", "7"), "allow"),
        (("telegram", "-5"), group("telegram", "-1005", user="111", former_chats=("-5",)), "refuse"),
        (("discord", "30"), group("discord", "10", space="30"), "refuse"),
        (("slack", "team:T1"), dm("slack", "U7", team="T1"), "refuse"),
        (("slack", "team:T1"), group("slack", "C1", user="U111", team="T1"), "allow"),
        (("slack", "T1"), dm("slack", "U111", space="T1"), "allow"),
        (("slack", "DU111"), dm("slack", "U111"), "allow"),
    ],
)
def test_whom_a_stored_block_shuts_out(configured, block, origin, expected):
    assert verdict(configured(OPEN), origin, Grants(blocked=frozenset({block}))) == expected
