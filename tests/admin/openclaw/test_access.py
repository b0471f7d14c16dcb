"""Nobody gets in who did not before, and everybody else reaches the same agent."""

import itertools
import random
import shutil

import pytest

from channels.types import Author
from gateway.routing import Grants, Origin, admit, role_of, route

TOKEN = {"botToken": "123456:telegram-token"}
SLACK = {"botToken": "xoxb-1-slack", "appToken": "xapp-1-slack"}
TWO = {"list": [{"id": "main"}, {"id": "work"}]}


def routed(config, user, chat=None, channel="telegram", roles=(), **more):
    origin = Origin(channel, "group" if chat else "direct", chat or user, Author(user, "", roles=tuple(roles)), **more)
    role = role_of(config, Grants(), origin)
    chosen = route(config, origin, role)
    return chosen if admit(config, Grants(), origin, role, chosen).verdict == "allow" else None


def answers(config, *args, **more):
    return (chosen := routed(config, *args, **more)) and chosen.agent_id


def binding(agent, channel="telegram", group=None, direct=None, **match):
    peer = {"peer": {"kind": "group" if group else "direct", "id": group or direct}} if group or direct else {}
    return {"agentId": agent, "match": {"channel": channel} | peer | match}


def test_a_group_answers_only_its_list_and_a_pairing_does_not_count(either):
    either.pair("telegram", "3", waiting="4")
    groups = {"-1": {}, "-2": {"allowFrom": ["5"], "requireMention": False}, "-3": {"enabled": False}}
    telegram = TOKEN | {"allowFrom": ["tg:1", 2, "@ada", "accessGroup:friends"], "groups": groups}
    config = either.imported(
        channels={"telegram": telegram},
        agents=TWO,
        accessGroups={"friends": {"type": "message.senders", "members": {"telegram": ["6"], "discord": ["7"]}}},
        bindings=[binding("work", group=id) for id in ("-2", "-3", "-4")],
    )
    assert [id for id in "1234567" if answers(config, id)] == [*"1236"]
    found = {chat: {id: agent for id in "1234567" if (agent := answers(config, id, chat))} for chat in [*groups, "-4"]}
    assert found == {"-1": dict.fromkeys("126", "main"), "-2": {"5": "work"}, "-3": {}, "-4": {}}
    assert routed(config, "1", "-1").require_mention and not routed(config, "5", "-2").require_mention
    assert either.says("@ada", "no fixed id") and either.says("bindings.2", "-4") and either.says("waiting pairing")


def test_open_opens_no_more_than_it_did(old):
    groups = {"-1": {}, "-2": {"allowFrom": ["1"]}, "-3": {"allowFrom": ["@ada"]}, "-4": {"denyUsers": ["9"]}}
    old.pair("telegram", "3", waiting="4")
    telegram = TOKEN | {"dmPolicy": "open", "allowFrom": ["1", "2"], "groupPolicy": "open", "groups": groups}
    config = old.imported(channels={"telegram": telegram})
    assert [id for id in "1239" if answers(config, id)] == ["1", "2"]
    assert [chat for chat in (*groups, "-5") if answers(config, "9", chat)] == ["-1"]
    assert old.says("dmPolicy is allowlist now") and old.says("groupPolicy", "allowlist now") and old.says("denyUsers")


def test_what_was_open_to_all_stays_so_apart_from_its_exceptions(old):
    topics = {"7": {"enabled": False}, "8": {"allowFrom": ["1"], "agentId": "work"}}
    groups = {"*": {"requireMention": False}, "-2": {"enabled": False}, "-3": {"topics": topics}}
    direct = {"5": {"enabled": False}}
    telegram = TOKEN | {"dmPolicy": "open", "allowFrom": ["*"], "groupPolicy": "open", "groups": groups}
    bindings = [binding("work", group="-3:topic:9")]
    config = old.imported(channels={"telegram": telegram | {"direct": direct}}, agents=TWO, bindings=bindings)
    assert answers(config, "9") and not answers(config, "5") and not answers(config, "9", "-2")
    assert not routed(config, "9", "-1").require_mention and not routed(config, "9", "-3").require_mention
    assert [answers(config, "9", "-3", thread=id) for id in "6789"] == ["main", None, None, "work"]
    assert answers(config, "1", "-3", thread="8") == "work"


def test_each_account_is_a_channel_and_a_binding_without_one_means_the_default(old):
    accounts = {"Work Bot": {"botToken": "777777:other", "allowFrom": ["2"]}, "off": {"enabled": False}}
    accounts |= {"public": {"botToken": "888888:third", "dmPolicy": "open", "allowFrom": ["*"]}, "twin": TOKEN}
    telegram = TOKEN | {"allowFrom": ["1"], "accounts": accounts}
    config = old.imported(channels={"telegram": telegram}, agents=TWO, bindings=[binding("work")])
    found = {name: [answers(config, id, channel=name) for id in "12"] for name in config.channels}
    assert found == {"telegram": ["work", None], "telegram-work-bot": [None, "main"], "telegram-public": ["main", None]}
    assert config.channels["telegram-work-bot"].token == "777777:other" and old.says("twin", "same token")


def test_among_several_agents_of_the_newer_release_an_unbound_chat_stays_closed(old):
    telegram = TOKEN | {"allowFrom": ["1", "2", "3"], "groupPolicy": "open"}
    bindings = [binding("b", direct="2"), binding("b", direct="4"), binding("gone", direct="3")]
    bindings += [binding("a", group="-1"), binding("a", group="-2") | {"type": "acp"}]
    config = old.imported(channels={"telegram": telegram}, agents={"entries": {"a": {}, "b": {}}}, bindings=bindings)
    assert [answers(config, id) for id in "1234"] == [None, "b", None, None]
    assert [answers(config, "9", chat) for chat in ("-1", "-2", "-3")] == ["a", None, None]


def test_slack_keeps_users_and_team_bindings_and_a_name_opens_nothing(old):
    channels = {"c01": {"users": ["user:u01"]}, "C02": {"allow": True}, "C03": {"allow": False}, "#general": {}}
    slack = SLACK | {"dm": {"policy": "allowlist", "allowFrom": ["U02", "U03", "ulrich"]}, "channels": channels}
    config = old.imported(channels={"slack": slack}, agents=TWO, bindings=[binding("work", "slack", teamId="T01")])
    ask = lambda user, chat, team="T01": answers(config, user, chat, "slack", space=team)  # noqa: E731
    assert [ask("U01", chat) for chat in ("C01", "C02", "C03", "C04", None)] == ["work", "work", None, None, None]
    assert [ask("U02", chat) for chat in ("C01", "C02", None)] == [None, "work", "work"]
    assert ask("U02", "C02", "T02") == "main" and config.channels["slack"].allow_from == ("U02", "U03")
    assert old.says("#general", "needs an id")


@pytest.mark.parametrize(
    ("rules", "group_dms"),
    [
        ({"groupPolicy": "open"}, False),
        ({"channels": {"*": {}}, "dm": {"groupEnabled": True, "groupChannels": ["G01"]}}, False),
        ({"groupPolicy": "open", "dm": {"groupEnabled": True}}, True),
        ({"channels": {"C01": {}}}, True),  # none is listed, and /allow should work in one
    ],
)
def test_opening_every_slack_channel_opens_no_group_dm(old, rules, group_dms):
    assert old.imported(channels={"slack": SLACK | rules}).channels["slack"].group_dms == group_dms


def test_the_lists_hold_for_the_owner_and_admins_too(old):
    telegram = TOKEN | {"allowFrom": ["1", "2", "3"], "groups": {"-1": {"allowFrom": ["1", "2"]}}}
    telegram["accounts"] = {"other": {"botToken": "777777:other", "allowFrom": ["9"], "groups": {}}}
    owners = ["telegram:1", "2", "telegram:3", "whatsapp:+15550123", "*"]
    config = old.imported(channels={"telegram": telegram}, commands={"ownerAllowFrom": owners})
    assert (config.owner, config.admins) == (("telegram:1",), ("telegram:2", "telegram:3"))
    assert [id for id in "123" if answers(config, id, "-1")] == ["1", "2"]
    assert old.says("telegram:3", "exemptAdmins") and old.says("whatsapp:+15550123")
    assert [id for id in "1239" if answers(config, id, channel="telegram-other")] == ["9"]


@pytest.mark.parametrize(
    ("rules", "chats"),
    [
        ({"allowFrom": ["1"], "groups": {"-1": {}}}, [None, "-1"]),
        ({"allowFrom": ["1"], "groups": {"-1": {"allowFrom": ["2"]}, "-2": {}}}, [None, "-2"]),
        ({"allowFrom": ["1"], "groupAllowFrom": ["2"], "groups": {"*": {}}}, [None]),
        ({"allowFrom": ["1"], "groups": {"-1": {"topics": {"7": {"enabled": False}}}}}, [None]),
        ({"allowFrom": ["2"], "groups": {"-1": {"allowFrom": ["1"]}}}, ["-1"]),
        ({"groups": {"-1": {}}}, []),
    ],
)
def test_the_owner_is_answered_only_where_they_were(old, rules, chats):
    config = old.imported(channels={"telegram": TOKEN | rules}, commands={"ownerAllowFrom": ["telegram:1"]})
    assert [chat for chat in (None, "-1", "-2") if answers(config, "1", chat, thread=chat and "7")] == chats
    assert config.channels["telegram"].exempt_admins == (chats == [None, "-1"])
    origin, paired = Origin("telegram", "direct", "1", Author("1", "")), Grants(owners=frozenset(["telegram:1"]))
    assert admit(config, paired, origin, "owner", route(config, origin, "owner")).verdict == "allow"


@pytest.mark.parametrize(
    ("rules", "is_open"),
    [({}, False), ({"autoJoin": "always"}, True), ({"autoJoin": "always", "allowlistOnly": True}, False)],
)
def test_open_on_matrix_takes_no_invitation_that_openclaw_left(old, rules, is_open):
    matrix = {"homeserver": "https://matrix.example.org", "userId": "@bot:example.org", "groupPolicy": "open"}
    config = old.imported(channels={"matrix": matrix | {"dm": {"policy": "open", "allowFrom": ["*"]}} | rules})
    assert [bool(answers(config, "@eve:b.org", chat, "matrix")) for chat in (None, "!a:b.org")] == [is_open] * 2
    assert old.says("anybody's invitation") != is_open


@pytest.mark.parametrize(
    ("people", "options", "owner"),
    [(["1"], [], ("telegram:1",)), (["1", "2"], [], ()), (["1", "2"], ["--owner", "telegram:2"], ("telegram:2",))],
)
def test_without_a_named_owner_only_a_sole_user_becomes_it(old, people, options, owner):
    old.configure(channels={"telegram": TOKEN | {"allowFrom": people}})
    assert old.run(*options).owner == owner


@pytest.mark.parametrize(("names", "more"), [(["@olive"], {}), ([], {"whatsapp": {"allowFrom": ["+15550123"]}})])
def test_the_only_person_who_could_be_brought_does_not_become_the_owner(old, names, more):
    config = old.imported(channels={"telegram": TOKEN | {"allowFrom": [*names, "2"]}} | more)
    assert config.owner == () and answers(config, "2") and old.says("owner", "none is named")


def test_a_send_policy_that_denies_closes_those_chats(old):
    rules = [{"action": "deny", "match": {"channel": "telegram", "chatType": "group"}}]
    telegram = TOKEN | {"allowFrom": ["1"], "groups": {"-1": {}}}
    config = old.imported(channels={"telegram": telegram}, session={"sendPolicy": {"rules": rules}})
    assert answers(config, "1") and not answers(config, "1", "-1")


def test_channels_that_cannot_come_are_named_and_matrix_needs_a_new_token(old):
    rooms = {"!a:example.org": {"users": ["@ada:example.org", "@bob:example.org"]}, "#b:example.org": {}}
    matrix = {"homeserver": "https://matrix.example.org", "userId": "@bot:example.org", "accessToken": "syt_old_1x"}
    matrix |= {"dm": {"allowFrom": ["@ada:example.org"]}, "groupAllowFrom": ["@bob:example.org"], "groups": rooms}
    channels = {"whatsapp": {"allowFrom": ["+15550123"]}, "signal": {}, "matrix": matrix}
    config = old.imported(channels=channels, commands={"ownerAllowFrom": ["whatsapp:+15550123"]})
    assert old.says("channels.whatsapp", "linked device") and old.says("channels.signal", "no such channel")
    assert "syt_old_1x" not in config.env_path.read_text()
    assert not config.channels["matrix"].enabled and old.says("accessToken", "new token")
    people = [f"@{name}:example.org" for name in ("ada", "bob", "eve")]
    assert [bool(answers(config, id, "!a:example.org", "matrix")) for id in people] == [False, True, False]
    assert [bool(answers(config, id, None, "matrix")) for id in people] == [True, False, False]


def random_guilds(chance, is_plain):
    """Plain settings are those that Baton can express exactly."""

    def rules(**more):
        options = {"users": [["1"], ["2"], ["*"], ["3" if is_plain else "ada"]], "roles": [["71"], ["72"]]} | more
        return {key: chance.choice(values) for key, values in options.items() if chance.random() < 0.4}

    def some(keys, make):
        return {key: make() for key in keys if chance.random() < 0.55}

    channel = lambda: rules(enabled=[True, False])  # noqa: E731
    odd = [] if is_plain else ["11", "21", "news"]
    guilds = some(["10", "20"] if is_plain else ["10", "20", "*"], rules)
    return {
        id: each | {"channels": some([f"{id[0]}1", f"{id[0]}2", "*", *odd], channel)} for id, each in guilds.items()
    }


def openclaw_answers(policy, guilds, bindings, user, roles, guild, chat):
    """OpenClaw's rules for Discord, written down a second time."""
    entry = guilds.get(guild, guilds.get("*"))
    if entry is None and (policy != "open" or guilds):
        return None
    listed = (entry or {}).get("channels")
    channel = listed.get(chat, listed.get("*")) if listed else {}
    if channel is None or channel.get("enabled") is False:
        return None
    users, wanted = (((entry or {}) | channel).get(key, []) for key in ("users", "roles"))
    if (users or wanted) and not ({user, "*"} & {*users} or {*roles} & {*wanted}):
        return None
    for each in bindings:
        match = each["match"]
        is_there = match.get("peer", {"id": chat})["id"] == chat and match.get("guildId", guild) == guild
        if is_there and {*match.get("roles", ["any"])} & {*roles, "any"}:
            return each["agentId"]
    return "main"


@pytest.mark.long
def test_random_discord_settings_let_in_nobody_new_and_keep_the_agent(old):
    chance = random.Random(19)
    possible = [binding("work", "discord", group="12"), binding("work", "discord", guildId="10", roles=["72"])]
    possible += [binding("main", "discord", guildId="10"), binding("work", "discord")]
    for is_plain in [True, False] * 60:
        policy, guilds = chance.choice(["open", "allowlist"]), random_guilds(chance, is_plain)
        bindings = [each for each in possible[2 * is_plain :] if chance.random() < 0.4]
        discord = {"token": "discord-token-1", "groupPolicy": policy, "guilds": guilds}
        owner = {"ownerAllowFrom": ["discord:1"]}
        config = old.imported(channels={"discord": discord}, agents=TWO, bindings=bindings[::-1], commands=owner)
        shutil.rmtree(old.target.parent)
        chats = ["11", "12", "13", "21", "22", "31"]
        for user, roles, chat in itertools.product("123", [[], ["71"], ["72"], ["71", "72"]], chats):
            was = openclaw_answers(policy, guilds, bindings, user, roles, f"{chat[0]}0", chat)
            now = answers(config, user, chat, "discord", roles, space=f"{chat[0]}0")
            assert now == was or not (now or is_plain), f"{policy} {guilds} {bindings} {user} {roles} {chat}"
