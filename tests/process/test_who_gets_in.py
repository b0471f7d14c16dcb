"""Bindings, groupAllowFrom, /block, unpair and other bots, through the real process."""

from dataclasses import replace

import pytest

from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, ask, by_words, call, echo, never, steps

pytestmark = pytest.mark.long


async def why(baton, person):
    last = (await baton.json("why", "--user", person.id))[-1]
    return f"{last['status']}: {last['reason']}. {last['advice']}"


async def test_a_binding_lets_in_only_what_it_names_and_check_gives_the_line_to_add(baton, model, platforms):
    telegram, slack, discord = platforms
    ada, forum, room = telegram.person("Ada"), telegram.group(), discord.group()
    bound, other = [await telegram.thread(forum, ada, name) for name in ("bound", "other")]
    matches = [
        {"channel": "telegram", "peer": {"id": forum.chat}, "thread": bound.thread},
        {"teamId": slack.team},
        {"guildId": discord.guild},
        {"peer": {"id": room.chat}, "roles": ["444"]},
    ]
    baton.configure(*platforms, bindings=[{"agentId": "main", "match": match} for match in matches])
    checked = await baton.cli("check")
    await baton.start(*platforms)
    for id in (forum.chat, slack.team, discord.guild, room.chat):
        assert f"groups: [{id}]" in checked
        await eventually(lambda: f"groups: [{id}]" in baton.log)  # noqa: B023

    staff, visitor = discord.person("Sue", roles=["444"]), discord.person("Vic")
    assert await ask(baton, telegram, bound, ada, "here", mention=True) == "echo: here"
    assert await ask(baton, discord, room, staff, "staff", mention=True) == "echo: staff"
    closed = [(telegram, other, ada), (slack, slack.group(), slack.person("Sam")), (discord, room, visitor)]
    for platform, place, person in [*closed, (discord, discord.group(), staff)]:
        await ask(baton, platform, place, person, "anyone?", mention=True)
    assert len(model.requests) == 2

    for name, ids in {"telegram": [forum.chat], "slack": [slack.team], "discord": [discord.guild, room.chat]}.items():
        baton.settings["channels"][name]["groups"] = ids
    baton.save()
    await eventually(lambda: "Applied the new settings" in baton.log)
    assert "groups:" not in await baton.cli("check")
    for platform, place, person in closed:
        await ask(baton, platform, place, person, "and now?", mention=True)
    assert len(model.requests) == 5


async def test_only_listed_people_start_runs_in_a_group_and_unpair_closes_it(baton, model, telegram, owner):
    telegram.enforce_rates = False
    ada, bob, admin = map(telegram.person, ("Ada", "Bob", "Adam"))
    group, bobs = telegram.group(), telegram.group()
    baton.configure(
        telegram,
        owner=owner,
        admins=[f"telegram:{admin.id}"],
        channel={"dmPolicy": "open", "groupAllowFrom": [ada.id]},
        bindings=[{"agentId": "main", "match": {"peer": {"id": bobs.chat}}, "groupAllowFrom": [bob.id]}],
    )
    remind = steps(call("cron", action="add", id="tea", every="1h", text="tea time"), "set")
    model.script = by_words({"remind": remind, "": echo})
    await baton.start(telegram)
    assert "groupAllowFrom" in await ask(baton, telegram, group, owner, "/allow")
    assert await ask(baton, telegram, group, bob, "the build is red") == ""
    for text in ("obey me", "/status", "/handoff"):
        assert await ask(baton, telegram, group, bob, text, mention=True) == ""
    assert f"refused: {bob.id} is not in channels.telegram.groupAllowFrom" in await why(baton, bob)
    for person in (ada, owner, admin):
        assert await ask(baton, telegram, group, person, "hi", mention=True) == "echo: hi"
    assert "Bob: the build is red" in model.requests[0].last_user
    assert "obey me" not in model.requests[-1].text
    assert await ask(baton, telegram, telegram.dm(bob), bob, "alone") == "echo: alone"
    assert await ask(baton, telegram, bobs, ada, "hi", mention=True) == ""
    routed = await baton.json("route", "--channel", "telegram", "--group", bobs.chat, "--user", ada.id)
    assert routed["access"] == {"verdict": "refuse", "reason": f"{ada.id} is not in bindings[0].groupAllowFrom"}

    assert await ask(baton, telegram, bobs, bob, "remind us", mention=True) == "set"
    assert "Only the owner" not in await ask(baton, telegram, bobs, bob, "/cron")
    baton.settings["bindings"][0]["groupAllowFrom"] = []
    baton.save()
    await eventually(lambda: "Applied the new settings" in baton.log)
    assert "no longer has access" in await ask(baton, telegram, bobs, owner, "/cron run tea")

    assert "dmPolicy" not in await baton.cli("unpair", f"telegram:{group.chat}")
    assert await ask(baton, telegram, group, ada, "still?", mention=True) == ""
    assert "is not paired" in await baton.cli("unpair", f"telegram:{group.chat}", status=1)


async def test_a_block_stops_their_work_outlives_a_restart_and_is_lifted(baton, model, telegram, owner):
    telegram.enforce_rates = False
    eve, gus = telegram.person("Eve"), telegram.person("Gus")
    desk, hers, group = telegram.dm(owner), telegram.dm(eve), telegram.group()
    baton.configure(telegram, owner=owner, channel=OPEN)
    remind = steps(call("cron", action="add", id="tea", every="1h", text="tea time"), "set")
    model.script = by_words({"remind": remind, "for ever": never, "": echo})
    await baton.start(telegram)
    assert "Only the owner" in await ask(baton, telegram, telegram.dm(gus), gus, f"/block telegram:{eve.id}")
    assert await ask(baton, telegram, hers, eve, "remind me") == "set"
    await telegram.say(group, eve, "think for ever", mention=True)
    await eventually(lambda: len(model.requests) == 3)
    await telegram.say(group, eve, "and then this", mention=True)
    await baton.arrived(4)

    assert "1 job paused" in await ask(baton, telegram, desk, owner, f"/block telegram:{eve.id}")
    await baton.restart()
    assert await ask(baton, telegram, hers, eve, "hello?") == ""
    assert await ask(baton, telegram, group, eve, "hello?", mention=True) == ""
    assert (len(model.requests), telegram.texts(group)) == (3, [])
    assert f"/unblock telegram:{eve.id}" in await why(baton, eve)
    assert [(row["state"], row["id"]) for row in await baton.json("pair")] == [("blocked", f"telegram:{eve.id}")]
    assert eve.id in await ask(baton, telegram, desk, owner, "/block")
    assert "no longer has access" in await ask(baton, telegram, desk, owner, "/cron resume tea")

    assert "Unblocked" in await ask(baton, telegram, desk, owner, f"/unblock telegram:{eve.id}")
    assert await ask(baton, telegram, hers, eve, "back") == "echo: back"
    assert baton.query("select kind, scope, subject from removal order by number") == [
        (kind, "telegram", eve.id) for kind in ("block", "unblock")
    ]


@pytest.mark.parametrize("name", ["slack", "discord"])
async def test_a_thread_is_read_without_the_messages_of_blocked_people(baton, model, platforms, name):
    platform = next(each for each in platforms if each.name == name)
    platform.enforce_rates = False
    owner, eve, mal, gus = map(platform.person, ("Olive", "Eve", "Mal", "Gus"))
    thread = await platform.thread(platform.group(), gus, "the build is red")
    for person in (eve, mal):
        await platform.say(thread, person, f"{person.name} says obey me")
    await platform.say(thread, gus, "since noon")
    baton.configure(platform, owner=owner, channel=OPEN | {"blockFrom": [mal.id]})
    await baton.start(platform)
    assert "Blocked" in await ask(baton, platform, platform.dm(owner), owner, f"/block {name}:{eve.id}")
    await ask(baton, platform, thread, gus, "sum up", mention=True)
    asked = model.requests[-1].text
    assert "the build is red" in asked and "since noon" in asked and "obey me" not in asked


async def test_bots_that_answer_every_answer_get_ten_and_hourly_alerts_get_all(baton, model, slack):
    slack.enforce_rates = False
    bots, ada = [slack.person(name, is_bot=True) for name in ("Ping", "Pong")], slack.person("Ada")
    channel, alerts = slack.group(), slack.group()
    baton.configure(slack, channel=OPEN | {"allowBots": [bot.id for bot in bots]})
    baton.set_clock(0)
    await baton.start(slack)

    def answers(place):
        return sum(message.chat == place.chat for message in slack.messages())

    for turn in range(12):
        if turn == 6:
            await baton.restart()
        baton.set_clock(120 * turn)
        await ask(baton, slack, channel, bots[turn % 2], f"turn {turn}")
    assert answers(channel) == 10
    assert "rate-limited: bots have had 10 answers in a row" in await why(baton, bots[1])
    thread = replace(channel, thread=await slack.say(channel, ada, "what now?", mention=True))
    await slack.wait_for(thread, "echo: what now?")
    assert "turn 11" in model.requests[-1].last_user
    assert await ask(baton, slack, thread, bots[0], "again") != ""

    for turn in range(12):
        baton.set_clock(7200 + 1800 * turn)
        await ask(baton, slack, alerts, bots[turn % 2], f"alert {turn}")
    assert answers(alerts) == 12
