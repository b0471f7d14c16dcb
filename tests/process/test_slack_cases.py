"""What people do on Slack, through the real process. The variations are in tests/channels/slack."""

from dataclasses import replace

import pytest

from tests.loopback.model import Say, recording
from tests.loopback.platform import eventually
from tests.loopback.slack_api import ApiError
from tests.process.scripts import OPEN, by_words, echo

pytestmark = pytest.mark.long


async def test_what_people_send_reaches_the_model(baton, model, slack):
    model.script = lambda _seen: "ok"
    alerts = slack.person("Alerts", is_bot=True)
    ears = {"models": {"ears": model.settings(name="whisper-1")}, "tools": {"transcription": {"model": "ears"}}}
    baton.configure(slack, channel=OPEN | {"allowBots": [alerts.id]}, **ears)
    await baton.start(slack)

    async def sees(words, person=None, place=None, **fields):
        person, before = person or slack.person("Ada"), len(model.requests)
        await slack.write(place or slack.dm(person), person, **fields)
        await eventually(lambda: len(model.requests) > before, what=lambda: f"a run for {words}: {baton.log}")
        assert words in model.requests[-1].last_user

    def file(name, content, media_type="text/plain", **fields):
        return slack.keep((name, content, media_type), **fields)

    mention, empty = f"<@{slack.bot.id}>", {"type": "rich_text", "elements": []}
    row = [{"type": "raw_text", "text": "quince"}, empty, None, {"type": "raw_number", "value": 4417}]
    await sees("| quince |  |  | 4417 |", attachments=[{"blocks": [{"type": "table", "rows": [row]}]}])
    await sees("~~Monday~~ Friday, here (https://a.test/)", text="~Monday~ Friday, <https://a.test/|here>")
    await sees("through an app", text="through an app", bot_id="B1", app_id="A1")
    await sees("orchard", place=slack.group(name="orchard"), text=f"{mention} where are we?")
    alert = {"type": "rich_text_section", "elements": [{"type": "text", "text": "db-1 is full"}]}
    await sees(
        "db-1 is full", alerts, slack.group(), text=f"{mention} New alert", blocks=[empty | {"elements": [alert]}]
    )

    clip = file("clip.m4a", recording("twelve crates"), "audio/mp4", subtype="slack_audio")
    await sees("twelve crates", subtype="file_share", files=[{"id": clip["id"], "file_access": "check_file_info"}])
    canvas = file("Plan", b"<h1>Pick pears</h1>", "text/html", mimetype="application/vnd.slack-docs", size=3)
    await sees("# Pick pears", subtype="file_share", files=[canvas])
    share = {"is_share": True, "author_name": "Grace", "text": "see", "files": [file("a.txt", b"seven figs")]}
    await sees("seven figs", attachments=[share])
    group = slack.group()
    root = await slack.say(group, slack.person("Grace"), "the count", attach=("count.txt", b"nine plums"))
    await sees("nine plums", place=replace(group, thread=root), text=f"{mention} how many?")

    runs, ada, group = len(model.requests), slack.person("Ada"), slack.group()
    await slack.say(group, slack.person("Other", is_bot=True), "hello", mention=True)
    ts = await slack.say(group, ada, "anybody?")
    await slack.edit(group, ada, ts, "you, then", mention=True)
    await slack.add_link_preview(group, ts)
    await slack.wait_for(replace(group, thread=ts), "ok")
    await eventually(lambda: not slack.unacked)
    await baton.settled()
    assert (len(model.requests), slack.texts(replace(group, thread=ts))) == (runs + 1, ["ok"])


async def test_answers_arrive_whole_or_are_given_up_with_a_reason(baton, model, slack):
    slow, russian = " ".join(f"**word** {number} and" for number in range(60)) + " done", "слово " * 550 + "конец"
    table = "Item | Crates\n-|-\nquince | 4107"
    scripts = {"slowly": Say(slow, chunk_delay=0.12), "по-русски": Say(russian, chunk_delay=0.04), "table": table}
    model.script = by_words(scripts | {"": echo})
    baton.configure(slack, channel=OPEN)
    await baton.start(slack)
    ada, bob, group = slack.person("Ada"), slack.person("Bob"), slack.group()

    thread = replace(group, thread=await slack.say(group, ada, "slowly", mention=True))
    await slack.say(slack.dm(bob), bob, "по-русски")
    await eventually(lambda: slack.api.streams and slack.api.statuses)
    await eventually(lambda: slack.texts(thread) == [slow] and slack.texts(slack.dm(bob)) == [russian])
    await eventually(lambda: not (slack.api.streams or slack.api.statuses or slack.api.reactions))
    assert [len(shown.versions) > 2 for shown in slack.shown if shown.chat == group.chat] == [True]
    assert [shown.deleted for shown in slack.shown if shown.chat == slack.dm(bob).chat] == [True, False]
    assert slack.messages(slack.dm(bob))[0].versions == [russian]

    slack.api.unknown_methods = {"chat.startStream", "agents.sessions.setStatus", "assistant.threads.setStatus"}
    slack.api.takes_tables, flat, archived = False, slack.group(is_non_threadable=True), slack.group(is_archived=True)
    for place, text in ((flat, "slowly"), (slack.dm(ada), "a table"), (archived, "too late")):
        await slack.say(place, ada, text, mention=True)
    await slack.wait_for(slack.dm(ada), "quince  4107")
    await eventually(lambda: slack.texts(flat) == [slow], what=lambda: slack.texts(flat))
    await baton.settled()
    assert "is_archived: the channel is archived" in await baton.cli("why")
    assert (slack.refusals, slack.api.fetched) == ([], [])


async def test_a_shared_channel_keeps_its_access_and_session_and_catching_up_holds_nobody(baton, model, slack):
    slack.organisation, ada, old = "E1", slack.person("Ada"), slack.group("private_channel", prefix="G")
    baton.configure(slack, channel={"groups": [old.chat]})
    await baton.start(slack)
    root = await slack.say(old, ada, "first", mention=True)
    await slack.wait_for(replace(old, thread=root), "echo: first")
    await baton.settled()
    new = await slack.share(old)
    await slack.say(thread := replace(new, thread=root), ada, "second")
    await slack.wait_for(thread, "echo: second")
    assert any("first" in message.text for message in model.requests[-1].messages[:-1])

    await baton.stop()
    missed = await slack.say(new, ada, "missed", mention=True)

    def no_history(method, _arguments):
        if method == "conversations.history":
            raise ApiError("no_permission")

    slack.api.intercept = no_history
    await eventually(lambda: not slack.connected)
    await baton.start(slack)
    await slack.wait_for(replace(new, thread=await slack.say(new, ada, "live", mention=True)), "echo: live", 15)
    slack.api.intercept = None
    await slack.wait_for(replace(new, thread=missed), "echo: missed")
    assert len(model.requests) == 4
