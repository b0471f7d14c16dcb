"""Search and recall by meaning, through the gateway and an alias's `/embeddings`."""

import asyncio
import json

import pytest

from tests.loopback.model import Call, Fail, Say, embed_words
from tests.loopback.platform import eventually
from tests.loopback.process import LONG_AGO

pytestmark = pytest.mark.long

MAIN, FACT = "agent:main:main", "My automobile is red."


def script(seen):
    """Searches for what follows "find", and says nothing of the result, which would be found in its turn."""
    said = seen.last_user.splitlines()[-1]
    if seen.messages[-1].role == "tool" or not said.startswith("find "):
        return "OK."
    return Say(calls=[Call("memory_search", {"query": said.removeprefix("find ")})])


@pytest.fixture
def gateway(gateway, model, telegram):
    model.script = script
    gateway.configure(telegram, models={"vectors": model.settings(name="embedder")}, memory={"embeddings": "vectors"})
    return gateway


async def found(gateway, query):
    await gateway.ask(f"find {query}")
    return gateway.model.requests[-1].messages[-1].text


async def indexed(gateway):
    await eventually(lambda: not gateway.query("select id from search_passage where not embedded and not forgotten"))


async def import_into(gateway, key, *texts):
    lines = "\n".join(json.dumps({"role": "user", "name": "Ada", "content": text}) for text in texts)
    await gateway.cli("sessions", "import", key, "-", stdin=lines.encode())


def memory_file(gateway):
    from gateway.backends.workspace.folders import folders_for

    folder = folders_for(gateway.config, gateway.config.default_agent, "owner", MAIN).memory
    folder.mkdir(parents=True, exist_ok=True)
    return folder / "notes.md"


async def test_what_was_just_said_is_found_and_recalled_by_meaning_and_billed(gateway, model):
    await gateway.start()
    for text in (FACT, "/new", "Is my vehicle OK?"):
        await gateway.ask(text)
    assert FACT in model.requests[-1].last_user
    await gateway.ask("Name the capital of Peru.")
    assert "<data" not in model.requests[-1].last_user
    assert FACT in await found(gateway, "vehicle")
    assert await found(gateway, "penguin") == "Nothing matches."
    await indexed(gateway)
    await eventually(lambda: not gateway.query("select id from model_call where estimated"))
    ((tokens, cost),) = gateway.query("select sum(input_tokens), sum(cost) from model_call where model = 'vectors'")
    assert tokens == len(" ".join(model.embedded).split()) and cost == pytest.approx(tokens / 1e6)


async def test_a_search_keeps_to_its_audience_and_session_and_needs_no_gateway(gateway):
    others, second = "agent:main:telegram:direct:1", "agent:main:telegram:direct:2"
    for key, text in ((MAIN, FACT), (others, "His automobile is blue."), (second, "A penguin.")):
        await import_into(gateway, key, text)
    for key, expected in ((others, ["His automobile is blue."]), (MAIN, [FACT]), (second, [])):
        for wider in ((), ("--audience",)):
            assert [
                hit["content"] for hit in await gateway.json("sessions", "search", key, "vehicle", *wider)
            ] == expected


async def test_a_fact_deep_in_a_long_message_is_what_the_excerpt_shows(gateway):
    filler = "The weather stayed grey and nothing else happened during that afternoon. " * 30
    await import_into(
        gateway, MAIN, f"{filler}It is an automobile, a red automobile, and it is my own automobile. {filler}"
    )
    assert "red automobile" in await gateway.cli("sessions", "search", MAIN, "vehicle")


async def test_forget_removes_vectors_even_those_that_are_being_made(gateway, model):
    await gateway.start()
    await gateway.ask(FACT)
    assert FACT in await found(gateway, "vehicle")
    release = asyncio.Event()

    async def slowly(texts):
        if any("second automobile" in text for text in texts):
            await release.wait()
        return embed_words(texts)

    model.embedder = slowly
    await import_into(gateway, MAIN, "A second automobile.")
    await eventually(lambda: "A second automobile." in model.embedded)
    for text in ("/forget automobile", "/forget confirm"):
        await gateway.ask(text)
    release.set()
    assert "automobile" not in await found(gateway, "vehicle")
    orphans = "select passage from search_vector except select id from search_passage where not forgotten"
    assert gateway.query("select id from search_passage where forgotten") and not gateway.query(orphans)


async def test_erase_removes_a_persons_vectors(gateway):
    for key in ("agent:main:telegram:direct:1", MAIN):
        await import_into(gateway, key, FACT)
        assert await gateway.json("sessions", "search", key, "vehicle")
    await gateway.cli("erase", "telegram:1", "--yes")
    assert gateway.query("select count(*) from search_vector") == [(1,)]


async def test_only_new_text_is_embedded_after_a_restart_or_an_edit_and_all_after_a_change_of_model(gateway, model):
    await gateway.start()
    memory_file(gateway).write_text(f"- I like tea.\n- {FACT}\n")
    assert FACT in await found(gateway, "vehicle")
    await gateway.restart()
    memory_file(gateway).write_text(f"- My physician is Dr Wu.\n- {FACT}\n")
    assert "Dr Wu" in await found(gateway, "doctor") and FACT in await found(gateway, "vehicle")
    assert model.embedded.count(f"- {FACT}") == 1

    model.embedder = lambda texts: embed_words(texts, 256)
    gateway.settings["models"]["vectors"]["model"] = "openai/another"
    gateway.save()
    await eventually(lambda: model.embedded.count(f"- {FACT}") == 2)
    assert FACT in await found(gateway, "vehicle")
    assert len(gateway.query("select distinct model from search_vector")) == 1


async def hanging(texts):
    await asyncio.Event().wait()


@pytest.mark.parametrize("trouble", [hanging, lambda texts: Fail(500), lambda texts: Fail(400), lambda texts: [[]]])
async def test_words_work_while_the_model_is_down(gateway, model, trouble):
    model.embedder = trouble
    await gateway.start()
    for text in (FACT, "/new", "Which automobile is red?"):
        await gateway.ask(text)
    assert FACT in model.requests[-1].last_user
    assert FACT in await found(gateway, "automobile")
    assert not gateway.query("select id from search_passage where embedded")
    if trouble is not hanging:
        model.embedder = embed_words
        assert FACT in await found(gateway, "vehicle")


@pytest.mark.parametrize("status", [400, 500])
async def test_a_text_that_the_model_refuses_does_not_hold_up_the_others(gateway, model, status):
    model.embedder = lambda texts: Fail(status) if "A wombat." in texts else embed_words(texts)
    await import_into(gateway, MAIN, FACT, "A wombat.")
    for query, expected in (("vehicle", FACT), ("wombat", "A wombat.")):
        assert (await gateway.json("sessions", "search", MAIN, query))[0]["content"] == expected


async def test_nothing_is_embedded_beyond_the_budget(gateway, model, caplog):
    gateway.settings["budget"] = {"usdPerDay": 0}
    gateway.save()
    await import_into(gateway, MAIN, FACT)
    output = await gateway.cli("sessions", "search", MAIN, "automobile")
    assert FACT in output and "budget.usdPerDay" in caplog.text and model.embedded == []


async def test_doctor_embeds_with_the_alias_and_does_not_chat_with_it(gateway, model):
    model.embedder = lambda texts: Fail(404)
    findings = json.loads(await gateway.cli("doctor", "--json", status=1))
    assert "words alone" in json.dumps(findings) and {seen.model for seen in model.requests} == {"fake"}


@pytest.mark.parametrize(
    ("memory", "problem"),
    [({"embeddings": "locl"}, "'local'"), ({"embeddings": "vectors", "localModel": "a/b"}, "only with")],
)
async def test_a_wrong_setting_is_named(gateway, memory, problem):
    gateway.settings["memory"] = memory
    gateway.save()
    assert problem in await gateway.cli("check", status=1)


async def test_vectors_go_into_a_copy_and_a_backup_and_are_not_made_again(gateway, model, postgres, tmp_path_factory):
    gateway.settings["database"] = gateway.database = None
    gateway.save()
    await import_into(gateway, MAIN, FACT)
    assert FACT in await gateway.cli("sessions", "search", MAIN, "vehicle")
    await gateway.cli("db", "copy", url := postgres.new_database())
    gateway.settings["database"] = url
    gateway.save()
    await import_into(gateway, MAIN, "My physician is Dr Wu.")
    assert "Dr Wu" in await gateway.cli("sessions", "search", MAIN, "doctor")
    await gateway.cli("backup", backup := str(tmp_path_factory.mktemp("safe") / "backup.tar.gz"))
    await gateway.cli("restore", backup, "--yes")
    assert FACT in await gateway.cli("sessions", "search", MAIN, "vehicle")
    assert model.embedded.count(FACT) == 1


async def test_undo_and_prune_remove_vectors(gateway):
    await gateway.start()
    await gateway.ask(FACT)
    await indexed(gateway)
    await gateway.ask("/undo")
    assert gateway.query("select count(*) from search_vector") == [(0,)]
    for text in (FACT, "/new"):
        await gateway.ask(text)
    await indexed(gateway)
    await gateway.kill()
    gateway.query("update entry set created_at = ?", LONG_AGO)
    gateway.query("update run set ended_at = ?", LONG_AGO)
    await gateway.cli("prune", "--older-than", "1d", "--yes")
    assert gateway.query("select count(*) from search_vector") == [(0,)]
