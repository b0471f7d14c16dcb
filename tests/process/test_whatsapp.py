"""An owner's first day on WhatsApp, through the real process and at the platform's real limits."""

import asyncio
import re

import pytest

from tests.loopback.platform import eventually
from tests.loopback.whatsapp import WhatsApp
from tests.process.scripts import by_words, call, echo, hold_until, is_child, steps

pytestmark = pytest.mark.long


async def test_the_owner_pairs_approves_delegates_and_is_reminded_across_a_kill(baton, model):
    async with WhatsApp() as whatsapp:
        whatsapp.creator = ada = whatsapp.person("Ada")
        chat, restarted = whatsapp.dm(ada), asyncio.Event()
        plan = steps(
            call("list"),
            call("cron", action="add", at="3s", text="Buy bread"),
            call("sessions_spawn", task="dig in"),
            "**Started**.",
        )
        turns = by_words({"get going": plan, "the child's finding": "It found: the child's finding", "": echo})
        child = hold_until(restarted, "the child's finding")
        model.script = lambda seen: (child if is_child(seen) else turns)(seen)
        baton.configure(whatsapp, defaults={"tools": {"ask": ["list"]}})
        await baton.start(whatsapp)

        await whatsapp.say(chat, ada, "hello")
        code = re.search(r"code is `(\w+)`", (await whatsapp.wait_for(chat, "code is")).text)[1]
        await baton.cli("pair", code, "--owner")
        greeting = await whatsapp.wait_for(chat, "echo: hello")

        await whatsapp.say(chat, ada, "get going", reply_to=greeting.id)
        request = await whatsapp.wait_for(chat, "Allow once")
        assert re.search(r"replies to.*echo: hello", model.requests[-1].last_user, re.DOTALL)
        approval = await whatsapp.say(chat, ada, re.search(r"Allow once: `(/approve \w+)`", request.text)[1])
        await whatsapp.wait_for(chat, "*Started*.")
        await eventually(lambda: approval in whatsapp.read)
        await baton.settled(outbox_only=True)

        await baton.kill()
        await whatsapp.say(chat, ada, "while you were off", reply_to=whatsapp.read[0])
        whatsapp.enforce_rates = False  # a new process can't know what the last one has used
        await baton.start()
        restarted.set()
        for words in ("echo: while you were off", "the child's finding", "Buy bread"):
            await whatsapp.wait_for(chat, words, 40)
        await baton.settled()
        texts = [text for text in whatsapp.texts() if not text.startswith("(possible repeat)")]
        assert (len(set(texts)), whatsapp.refusals) == (len(texts), [])
        assert any(re.search(r"replies to.*Ada: hello.*were off", seen.last_user, re.DOTALL) for seen in model.requests)
        assert "agent:main:main" in {key for (key,) in baton.query("select key from session")}
        assert whatsapp.token not in baton.log
