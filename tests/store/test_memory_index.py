"""Memory files are indexed in batches, any of which may be the last."""

from contextlib import closing

import pytest

from gateway.store import bulk, search
from gateway.store.database import Store
from gateway.store.search import memory_index, search_index

AUDIENCE = "direct:telegram:1"
AT_ONCE = bulk.BATCH_CHARS // bulk.ITEM_CHARS


@pytest.fixture
def store(tmp_path, url):
    with closing(Store(tmp_path, url)) as store:
        with store.transaction() as db:  # PostgreSQL's is shared with other tests
            search_index.remove_audience(db, AUDIENCE)
        yield store


def notes(word, count):
    return "".join(f"- {word} note{chr(97 + at % 26)} {at}\n" for at in range(count))


def planned(store, files):
    with store.transaction(write=False) as db:
        return list(memory_index.batches(memory_index.plan(db, AUDIENCE, "main", files)))


def apply(store, batches):
    for batch in batches:
        with store.transaction() as db:
            memory_index.apply(db, AUDIENCE, "main", batch)


def indexed(store):
    with store.transaction(write=False) as db:
        shelf = search_index.shelf_of(db, AUDIENCE, "memory", "main")
        rows = search.sql(
            db, "SELECT memory_text FROM search_passage WHERE shelf = ? AND NOT forgotten ORDER BY position", shelf
        )
        assert search.sql(db, "SELECT passages FROM search_shelf WHERE id = ?", shelf) == [(len(rows),)]
        return "".join(f"{text}\n" for (text,) in rows)


def test_a_sync_of_memory_that_is_cut_off_or_overtaken_is_completed_by_the_next(store):
    old, new = notes("walrus", 150), notes("otter", 150)
    apply(store, planned(store, {"a.md": old}))
    first = planned(store, {"a.md": new})
    assert max(map(len, first)) <= AT_ONCE
    apply(store, first[:3])
    second = planned(store, {"a.md": new})
    assert sum(map(len, second)) == sum(map(len, first[3:]))
    apply(store, second[:1])
    with pytest.raises(memory_index.Overtaken):
        apply(store, first[3:])
    apply(store, second[1:])
    assert indexed(store) == new
    assert planned(store, {"a.md": new}) == []


def test_a_sync_that_is_under_way_brings_back_nothing_that_is_forgotten(store):
    apply(store, planned(store, {"a.md": "- the code is 4417\n"}))
    files = {"a.md": "- a new first line\n- the code is 4417\n"}
    under_way = planned(store, files)
    with store.transaction() as db:
        search.forget(db, AUDIENCE, "4417")
    with pytest.raises(memory_index.Overtaken):
        apply(store, under_way)
    apply(store, planned(store, files))
    assert indexed(store) == "- a new first line\n"


@pytest.mark.parametrize("gap", ["\n", " ", ""])
def test_a_memory_file_with_no_breaks_is_cut_into_passages(gap):
    passages = memory_index.split_passages(text := gap.join(["walrus"] * 10_000))
    assert max(map(len, passages)) <= memory_index.MAX_PASSAGE_CHARS
    assert gap.join(passages) == text
