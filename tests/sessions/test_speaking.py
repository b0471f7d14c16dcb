"""Spoken answers."""

import asyncio

import pytest

from gateway.engine.runner.speaking import words_of
from tests.loopback.model import Fail, recording
from tests.loopback.platform import eventually
from tests.process.scripts import ask

NOTE = ("voice.ogg", recording("What is for dinner?"))


@pytest.mark.parametrize(
    ("markdown", "words"),
    [
        ("# Plan\n- **Buy** _bread_\n- See [the list](https://a.example/x)", "Plan\nBuy bread\nSee the list"),
        ("Run `make test`, not `rm -rf $(pwd)/*`\n```sh\nls\n```\nDone.", "Run make test, not\nDone."),
        ("At https://www.example.org/a?b=1.\n\n---\n\n| a | b |\n|---|---|\n| 1 | 2 |", "At example.org."),
        ("```\nonly code\n```", ""),
    ],
)
def test_markup_and_code_are_not_read_aloud(markdown, words):
    assert words_of(markdown) == words


@pytest.mark.parametrize("sentence", ["This is a sentence. ", "这是一个句子。"])
def test_a_long_answer_is_cut_after_a_sentence(sentence):
    words = words_of(sentence * 1000)
    assert 1000 < len(words) <= 4096 and words.endswith(sentence.strip())


async def started(gateway, model, platform, mouth="openai/tts-1", **more):
    owner, server = platform.person("Ada"), {"apiBase": f"{model.url}/v1", "apiKey": model.key}
    models = {"ears": server | {"model": "openai/whisper-1"}, "mouth": server | {"model": mouth}}
    tools = {"transcription": {"model": "ears"}, "speech": {"model": "mouth"}}
    gateway.configure(platform, owner=owner, models=models, tools=tools, **more)
    model.script = lambda _: "**Soup** today."
    await gateway.start(platform)
    return platform.dm(owner), owner


def sounds(platform, place):
    return [each.file[0] for each in platform.messages(place) if each.file]


@pytest.mark.long
@pytest.mark.parametrize(("index", "name"), [(0, "answer.ogg"), (1, "answer.mp3"), (2, "answer.ogg")])
async def test_voice_on_speaks_in_a_format_that_the_platform_plays(gateway, model, platforms, index, name):
    dm, owner = await started(gateway, model, platform := platforms[index])
    await ask(gateway, platform, dm, owner, "/voice on")
    await ask(gateway, platform, dm, owner, "dinner?")
    await eventually(lambda: sounds(platform, dm) == [name])
    assert [(each["input"], each["voice"]) for each in model.spoken] == [("Soup today.", "alloy")]
    assert gateway.query("select cost from model_call where model = 'mouth'") == [(pytest.approx(11 * 15e-6),)]


@pytest.mark.long
async def test_auto_speaks_only_to_voice_notes_and_no_text_waits_for_it(gateway, model, telegram):
    dm, owner = await started(gateway, model, telegram)
    released = asyncio.Event()
    model.speaker = lambda _: released.wait()
    await ask(gateway, telegram, dm, owner, "typed")
    await telegram.say(dm, owner, "", attach=NOTE)
    await eventually(lambda: model.spoken and len(telegram.texts(dm)) == 2)
    await telegram.say(dm, owner, "typed again")
    await eventually(lambda: len(telegram.texts(dm)) == 3)
    released.set()
    await eventually(lambda: sounds(telegram, dm))
    assert "voice" in telegram.sent[dm.chat, telegram.messages(dm)[-1].id]
    await ask(gateway, telegram, dm, owner, "/voice off")
    assert "Soup" in await ask(gateway, telegram, dm, owner, "", attach=NOTE)
    await asyncio.sleep(0.3)
    assert len(model.spoken) == 1


@pytest.mark.long
async def test_a_server_without_opus_is_asked_for_wav(gateway, model, telegram):
    dm, owner = await started(gateway, model, telegram)
    model.speaker = lambda body: body["response_format"] != "wav" and Fail(400, message="response_format must be wav")
    await telegram.say(dm, owner, "", attach=NOTE)
    await eventually(lambda: sounds(telegram, dm) == ["answer.wav"])


@pytest.mark.long
@pytest.mark.parametrize("cause", ["refusal", "budget"])
async def test_without_speech_the_text_arrives_and_the_chat_is_told_once(gateway, model, telegram, caplog, cause):
    budget = {"limits": {"usdPerDay": 0.05}} if cause == "budget" else {}
    dm, owner = await started(gateway, model, telegram, defaults=budget)
    model.script, model.speaker = (lambda _: "Soup today. " * 300), lambda _: Fail(400)
    for count in (1, 2):
        await telegram.say(dm, owner, "", attach=NOTE)
        await eventually(lambda count=count: caplog.text.count("was not spoken") == count)
        await telegram.wait_for(dm, "budget is used up" if budget else "speech model failed")
    await gateway.settled()
    assert [text.startswith("Soup") for text in telegram.texts(dm) if "Soup" in text or "speak" in text] == [1, 0, 1]
    assert len(model.spoken) == 2 * (cause == "refusal") and not sounds(telegram, dm)
    assert not gateway.query("select 1 from model_call where model = 'mouth'")
