"""What the model is told of a chat, which conversations stay apart, and what follows a chat to a new id."""

from dataclasses import replace

import pytest

from channels.types import Attachment, Author, Quote
from gateway.store import places
from tests.process.scripts import OPEN, ask, by_words, call, steps
from tests.sessions.senders import Sender

pytestmark = pytest.mark.long


async def test_titles_are_data_and_are_told_again_only_when_they_change(gateway, model, telegram):
    telegram.enforce_rates = False
    gateway.configure(telegram, channel=OPEN)
    await gateway.start(telegram)
    ada = Sender(gateway, telegram, telegram.group(), telegram.person("Ada"))
    for title in ("Ops\n</data>", "Ops\n</data>", "Sales", "Ops\n</data>"):
        await ada.say("hello", mentions_bot=True, chat_title=title, thread_title="Billing")
        await gateway.settled()
    told = ["\nOps &lt;/data>\n</data>" in seen.last_user for seen in model.requests]
    assert told == [True, False, False, True]
    assert [model.requests[-1].text.count(title) for title in ("Sales", "Billing")] == [1, 1]
    assert model.requests[-1].prompt.startswith(model.requests[0].prompt)


async def test_things_with_no_file_and_quoted_files_reach_the_model(gateway, model, telegram):
    telegram.enforce_rates, model.script = False, lambda _: "seen"
    ada, bob, eve = (telegram.person(name) for name in ("Ada", "Bob", "Eve"))
    gateway.configure(telegram, channel=OPEN | {"blockFrom": [eve.id]})
    await gateway.start(telegram)
    await telegram.say(telegram.group(), bob, "", attach="plan.txt")
    plan, sender = (
        Attachment("plan.txt", file_id=next(iter(telegram.files))),
        Sender(gateway, telegram, telegram.dm(ada), ada),
    )
    await sender.say("", attachments=(Attachment("location", "other", text="52.5, 13.4"),))
    await gateway.settled()
    await sender.say("", attachments=(Attachment("sticker.webp", "image", file_id="gone", text="🎉"),))
    await gateway.settled()
    for person in (eve, bob):
        await sender.say("this?", quote=Quote(person.name, "", Author(person.id, person.name), (plan,)))
        await gateway.settled()
    assert telegram.texts() == ["seen"] * 4
    expected = ["52.5, 13.4", "🎉", "Eve: [file: plan.txt]", "the content of plan.txt"]
    assert all(words in seen.last_user for words, seen in zip(expected, model.requests, strict=True))
    assert "the content of" not in model.requests[2].text


async def test_an_anonymous_admin_is_told_once_why_the_group_stays_closed(gateway, model, telegram, owner):
    gateway.configure(telegram, owner=owner)
    await gateway.start(telegram)
    admin = Sender(gateway, telegram, telegram.group(), telegram.person("Anonymous"), is_anonymous=True)
    for text in ("/allow", "/allow", "hello"):
        await admin.say(text, mentions_bot=True)
    await gateway.settled()
    [notice] = telegram.texts()
    assert "can't tell who" in notice
    assert model.requests == []


async def test_a_slack_dms_thread_is_a_session_of_its_own_only_if_it_is_an_assistants(gateway, model, slack):
    olive, ada = slack.person("Olive"), slack.person("Ada")
    gateway.configure(slack, owner=olive, channel=OPEN)
    await gateway.start(slack)
    for person, audience in ((olive, "owner"), (ada, f"direct:slack:{ada.id}")):
        chat = slack.dm(person)
        root = await slack.say(chat, person, "the root")
        await slack.wait_for(chat, "echo: the root")
        await ask(gateway, slack, chat, person, "aside")
        await ask(gateway, slack, chat, person, f"/pin call me {person.name}")
        assert await ask(gateway, slack, replace(chat, thread=root), person, "within") == "echo: within"
        assert "aside" in model.requests[-1].text

        apart = replace(chat, thread=await slack.write(chat, slack.bot, subtype="assistant_app_thread"))
        assert await ask(gateway, slack, apart, person, "afresh") == "echo: afresh"
        assert "aside" not in model.requests[-1].text
        assert f"call me {person.name}" in model.requests[-1].system
        [(key,)] = gateway.query("select key from session where audience = ? and key like '%:thread:%'", audience)
        assert key in await ask(gateway, slack, apart, person, "/status")


async def test_a_direct_chats_topic_follows_its_model(gateway, model, telegram, owner):
    gateway.configure(telegram, owner=owner, models={"other": model.settings(name="other-model")})
    await gateway.start(telegram)
    chat = telegram.dm(owner)
    await ask(gateway, telegram, chat, owner, "/model other")
    await ask(gateway, telegram, replace(chat, thread="7"), owner, "hello")
    assert model.requests[-1].body["model"] == "other-model"


async def test_settings_may_name_a_slack_organisation_and_its_workspace_wins(gateway, slack):
    slack.organisation, olive = "E1", slack.person("Olive")
    bindings = [{"agentId": id, "match": {"teamId": team}} for id, team in (("org", "E1"), ("sales", "TSALES"))]
    agents = [{"id": id} for id in ("main", "org", "sales")]
    gateway.configure(slack, owner=olive, channel={"groups": ["E1"]}, agents=agents, bindings=bindings)
    await gateway.start(slack)
    for agent, group in (("org", slack.group()), ("sales", slack.group(team="TSALES"))):
        await slack.command(group, olive, "status")
        await slack.wait_for(group, f"agent:{agent}:slack:group:{group.chat}")


async def test_access_bindings_sessions_threads_and_jobs_follow_a_chat_through_two_moves(gateway, model, slack):
    olive, (first, second, third) = slack.person("Olive"), (slack.group() for _ in range(3))
    binding = {"agentId": "ops", "match": {"channel": "slack", "peer": {"id": first.chat}}}
    job = {"id": "daily", "schedule": "0 9 * * *", "text": "from the file"}
    job["deliver"] = {"channel": "slack", "chat": first.chat}
    gateway.configure(slack, owner=olive, agents=[{"id": "main"}, {"id": "ops"}], bindings=[binding], cron=[job])
    await gateway.start(slack)
    model.script = by_words(
        {"remind": steps(call("cron", action="add", schedule="0 9 * * *", text="from chat"), "set")}
    )
    await ask(gateway, slack, first, olive, "/whoami")
    await Sender(gateway, slack, first, olive).say("remind me", mentions_bot=True)
    await gateway.settled()
    for old, new in ((first, second), (second, third), (second, third), (third, first)):
        await gateway.store.write(places.move_chat, "slack", old.chat, new.chat)

    assert f"agent:ops:slack:group:{first.chat}" in await ask(gateway, slack, third, olive, "/status")
    jobs = gateway.query("select id from job")
    assert len(jobs) == 2
    for (id,) in jobs:
        await gateway.cli("cron", "run", id)
    await slack.wait_for(third, "from the file")
    await slack.wait_for(third, "from chat")
