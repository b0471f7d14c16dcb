"""`memory.embeddings: local`, with the real model. It is downloaded from the Hugging Face hub once."""

import json
import os
from contextlib import closing
from pathlib import Path
from statistics import mean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import meaning
from gateway.sessions.context.embeddings import texts
from gateway.store.database import Store
from gateway.util.terms import terms

# Read now, since the tests later trust only one certificate.
HUB = {name: value for name, value in os.environ.items() if name.upper().startswith(("HF_", "SSL_", "HTTPS_", "NO_"))}
HUB.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))


@pytest.fixture
async def downloaded(baton):
    baton.env.pop("SSL_CERT_FILE")
    baton.env |= HUB
    baton.configure(memory={"embeddings": "local"})
    line = json.dumps({"role": "user", "content": "I drive a blue automobile."})
    await baton.cli("sessions", "import", "agent:main:main", "-", stdin=line.encode())
    output = await baton.cli("sessions", "search", "agent:main:main", "vehicle")
    if "could not be loaded" in output:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(output)
    assert "automobile" in output


@pytest.mark.long
async def test_the_gateway_recalls_by_meaning_and_the_figures_hold(baton, model, downloaded, shared_data, tmp_path):
    await baton.start()
    await baton.piped("Our beagle is called Biscuit.", "/new", "What is the dog's name?", "Why is the sky green?")
    dog, sky = (seen.last_user for seen in model.requests[-2:])
    assert "Biscuit" in dog and "<data" not in sky

    with closing(Store(tmp_path / "figures")) as store:
        with store.transaction() as db:
            conversation = json.loads((shared_data / "locomo" / "30.json").read_text())
            locomo, general = meaning.conversations_in(db, {"30": conversation})
            english, *_ = meaning.facts_in(db, "facts", [])
        await meaning.add_meanings(meaning.local_config(tmp_path / "figures"), store, [locomo, general, english])
        with store.transaction(write=False) as db:
            assert mean(english.found(db, automatic=False, by_meaning=True)) >= 0.9
            words, both = (mean(locomo.found(db, automatic=False, by_meaning=by)) for by in (False, True))
            assert both >= words
            words, both = (mean(general.found(db, automatic=True, by_meaning=by)) for by in (False, True))
            assert both <= words


@pytest.mark.long
async def test_a_folder_without_a_model_is_named_and_words_still_work(baton):
    baton.configure(memory={"embeddings": "local", "localModel": "./empty"})
    (baton.folder / "empty").mkdir()
    await baton.cli("sessions", "import", "agent:main:main", "-", stdin=b'{"role": "user", "content": "A wombat."}')
    output = await baton.cli("sessions", "search", "agent:main:main", "wombat")
    assert "A wombat." in output and "has no onnx/model_quantized.onnx" in output


def test_the_reworded_questions_share_no_term_with_their_facts():
    for fact, *questions in meaning.FACTS:
        assert not {term.text for term in terms(fact) if term.share} & {t.text for t in terms(" ".join(questions))}


@given(
    st.lists(st.sampled_from(["word ", "A sentence. ", "\n", "句子。", "x" * 300, " " * 70]), max_size=200).map("".join)
)
def test_pieces_are_few_short_and_where_they_say(text):
    pieces = texts.pieces(text)
    assert len(pieces) <= 26
    assert all(0 < len(piece) <= 1000 and text[start:].lstrip().startswith(piece) for start, piece in pieces)


def test_a_query_loses_the_speakers_names_unless_it_has_nothing_else():
    speakers = {"Ada King", "main"}
    assert texts.query("What is Ada's main course?", speakers) == "What is main course?"
    assert texts.query("Ada King", speakers) == "Ada King"
