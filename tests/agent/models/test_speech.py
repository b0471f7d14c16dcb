import pytest

from gateway.agent.models.speech import Recording
from tests.agent.models.asking import failure_of
from tests.loopback.model import Fail, recording

NOTE = Recording("voice.ogg", recording("Book a table"), "audio/ogg", seconds=30)


@pytest.fixture
def transcribe(server, catalog_of):
    def transcribe(name="openai/whisper-1", **settings):
        alias = {"model": name, "apiBase": f"{server.url}/v1", "apiKey": server.key, **settings}
        return catalog_of({"ears": alias}).get("ears", for_speech=True).transcribe(NOTE)

    return transcribe


@pytest.mark.parametrize(("name", "cost"), [("openai/whisper-1", 0.003), ("groq/whisper-large-v3", 30 * 3.083e-05)])
async def test_a_recording_is_priced_by_its_length(transcribe, server, name, cost):
    transcript = await transcribe(name, params={"language": "en"})
    assert (transcript.text, transcript.usage.cost) == ("Book a table", pytest.approx(cost))
    [heard] = server.heard
    assert (heard.content, heard.fields["model"], heard.fields["language"]) == (NOTE.content, name.split("/")[1], "en")


async def test_what_the_server_counts_wins_and_an_unlisted_model_has_no_cost(transcribe, server):
    assert (await transcribe("openai/local")).usage.cost is None
    server.transcriber = lambda heard: {"text": "Hi", "usage": {"type": "duration", "seconds": 60}}
    assert (await transcribe()).usage.cost == pytest.approx(0.006)
    server.transcriber = lambda heard: {"text": "Hi", "usage": {"input_tokens": 1000, "output_tokens": 100}}
    usage = (await transcribe(price={"input": 1, "output": 10})).usage
    assert (usage.cost, usage.estimated) == (pytest.approx(0.002), False)


@pytest.mark.parametrize(
    ("answer", "words"),
    [(Fail(400, message="Too short"), "ears refused the recording (Too short)."), ({"ok": 1}, "not a transcript")],
)
async def test_a_failure_is_worded_for_a_chat(transcribe, server, answer, words):
    server.transcriber = lambda heard: answer
    advice = str(await failure_of(transcribe()))
    assert words in advice
    assert "/new" not in advice
