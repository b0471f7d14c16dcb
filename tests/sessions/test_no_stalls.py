"""What one person makes large is written in short transactions, with no search or file work inside them."""

import pytest

from gateway.agent.loop import MAX_PARALLEL_CALLS
from gateway.store import bulk, search
from gateway.store.search import search_index
from tests.loopback.model import Call, Say

AT_ONCE = bulk.BATCH_CHARS // bulk.ITEM_CHARS


async def test_the_middle_of_a_long_message_is_found_and_can_be_forgotten(gateway, model):
    gateway.configure()
    model.script = lambda _: "ok"
    await gateway.start()
    filler = "lorem ipsum " * (search_index.FIRST_CHARS // 5)
    await gateway.ask(f"{filler} walrus {filler} narwhal {filler}")
    with gateway.store.transaction() as db:
        assert all(word in search.find(db, "owner", word, 1)[0].content for word in ("walrus", "narwhal", "lorem"))
        assert search.forget(db, "owner", "walrus") == 1
        assert (
            search.sql(
                db,
                "SELECT 1 FROM search_token WHERE token LIKE ?" if db.is_postgres else "SELECT 1 FROM search_text(?)",
                "%narwhal" if db.is_postgres else '"1:narwhal" OR "2:narwhal"',
            )
            == []
        )


@pytest.mark.parametrize("database", [None])  # it traces SQLite's statements
async def test_no_write_searches_and_a_command_reads_memory_outside_its_write(gateway, model):
    gateway.configure()
    await gateway.start()
    folder = gateway.config.state_dir / "audiences/owner/main/memory"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "notes.md").write_text("- the walrus sleeps in locker 4417\n" + "- an otter\n" * 150)
    statements = []
    await gateway.store.read(
        lambda db: db.connection().connection.dbapi_connection.set_trace_callback(statements.append)
    )
    await gateway.ask("where does the walrus sleep?")
    assert "locker 4417" in model.requests[-1].last_user
    assert "1 passage" in await gateway.ask("/forget locker 4417")

    writes = [
        part.partition("COMMIT")[0].partition("ROLLBACK\n")[0]
        for part in "\n".join(statements).split("BEGIN IMMEDIATE")[1:]
    ]
    assert any("MATCH" in each for each in statements)
    assert not any("MATCH" in write or "LEFT JOIN entry" in write for write in writes)
    assert 1 < max(write.count("INSERT INTO search_passage") for write in writes) <= AT_ONCE


async def test_all_of_very_many_calls_are_answered_in_order(gateway, model):
    gateway.configure()
    count = MAX_PARALLEL_CALLS + 10
    calls = [Call("write", {"path": "a", "content": "".join(f"line {at}\n" for at in range(count))})]
    calls += [Call("read", {"path": "a", "offset": at + 1, "limit": 1}) for at in range(count)]
    model.script = lambda seen: "ok" if seen.results else Say(calls=calls)
    await gateway.start()
    assert await gateway.ask("read") == "ok"
    assert all(f"line {at}" in result for at, result in zip(range(count), model.requests[-1].results[1:], strict=True))
