import json
from contextlib import closing
from datetime import UTC, datetime, timedelta, timezone
from statistics import mean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import recall as locomo
from gateway.agent.models.entries import AssistantMessage, Header, ToolResult, UserMessage
from gateway.store import search
from gateway.store.database import Store
from gateway.store.search.search_index import rebuild, sql
from gateway.store.tables import EntryRow

FACT = "my locker code is 4417"
QUESTION = "what was my locker code?"


@pytest.fixture(scope="module")
def shared_database(postgres):
    """These tests read whole tables, so they can't have what other files leave behind."""
    return postgres.new_database()


@pytest.fixture(scope="module")
def store(tmp_path_factory, url):
    with closing(Store(tmp_path_factory.mktemp("state"), url)) as store:
        yield store


@pytest.fixture
def db(store):
    with store.transaction() as db:
        yield db
        db.rollback()


def say(db, entry, audience="owner", key="main", session_id=None, **fields):
    entry = UserMessage(content=entry, **fields) if isinstance(entry, str) else entry
    row = EntryRow(session_key=key, session_id=session_id or key, audience=audience, kind=entry.kind, entry=entry)
    db.add(row)
    db.flush()
    search.add(db, row, "baton")
    return row


def say_apart(db, *texts):
    """Each in a conversation of its own, so that none is another's neighbour."""
    for text in texts:
        say(db, text, key=text)


def found(db, query, limit=10, audience="owner", **options):
    return [hit.content for hit in search.find(db, audience, query, limit, **options)]


def recalled(db, message, hidden=None):
    return [hit.content for hit in search.recall(db, "owner", message, 3, agent_id="baton", hidden=hidden)]


def remember(db, files, audience="owner", agent_id="baton"):
    search.sync_memory(db, audience, agent_id, files)


def test_a_hit_is_the_entry_as_stored_with_its_speaker_and_date(db):
    sent_at = datetime(2024, 3, 1, 9, tzinfo=timezone(timedelta(hours=9)))
    asked = say(db, "  Locker\x00 4417\n", name="Ada", sent_at=sent_at)
    answered = say(db, AssistantMessage(content="Saved it."))
    first, second = search.find(db, "owner", "locker", 5)
    assert first == search.Hit(asked.id, "main", "", "Ada", sent_at, "  Locker\x00 4417\n", first.score)
    assert second == search.Hit(answered.id, "main", "", "baton", answered.created_at, "Saved it.", second.score)
    assert first.score > second.score > 0
    assert found(db, "locker", 0) == found(db, "locker", -1) == []


def test_only_what_was_said_is_indexed_and_only_once(db):
    say(db, Header(model="m", system="walrus"))
    say(db, ToolResult(call_id="1", name="read", content="walrus"))
    say(db, AssistantMessage(reasoning="walrus"))
    say(db, AssistantMessage(content="**NO_REPLY**"))
    row = say(db, "penguin", preface="walrus")
    assert found(db, "walrus reply") == []
    before = search.find(db, "owner", "penguin", 5)
    search.add(db, row, "baton")
    assert search.find(db, "owner", "penguin", 5) == before
    assert len(before) == 1


def test_an_entry_without_an_id_is_refused(db):
    row = EntryRow(session_key="k", session_id="s", audience="owner", kind="user", entry=UserMessage(content="x"))
    with pytest.raises(ValueError, match="flush"):
        search.add(db, row, "baton")


SCRIPTS = {
    "我的储物柜密码是4417": ["密码", "柜", "我的储物柜密码是什么？", "４４１７"],
    "我的猫叫咪咪": ["猫", "我的猫叫什么名字"],
    "明日は東京でラーメンを食べます": ["東京", "ﾗｰﾒﾝ", "東京のラーメンは何でしたか"],
    "りんごがすき": ["りんご"],
    "우리 집은 부산에 있어요": ["부산", "집", "우리 집은 어디예요?"],
    "ฉันชอบกินข้าวผัดกับปู": ["ข้าวผัด", "ปู", "ฉันชอบกินอะไร"],
    "Ёлка стоит в новой квартире": ["елку", "КВАРТИРА", "где стоит моя ёлка?"],
    "اشتريت السَّيَّارَة الحمراء ٢٠٣٠": ["سيارة", "2030", "أين السيارة الحمراء؟"],
    "मेरी किताबें दिल्ली में हैं": ["दिल्ली", "किताब", "मेरी किताब कहाँ है?"],
    "Café in der Hauptstraße, İzmir, Łódź": ["cafe", "cafe\u0301", "HAUPTSTRASSE", "izmir", "lodz"],
    "Paid INV-2041 today": ["inv-2041", "INV2041", "2041", "is INV-2041 settled?"],
    "She bought paintings for the children": ["painted", "buy", "child"],
    "I was promoted": ["promotion"],
    "to be or not to be": ["To be, or not"],
    "party 🎉": ["🎉"],
}


@pytest.mark.parametrize("text", SCRIPTS)
def test_every_script_is_found_and_questions_in_it_recall(db, text):
    say_apart(db, *SCRIPTS, "Paid INV-2042 today", "दाल", "An inv was sent to the office in the year 2041")
    for query in SCRIPTS[text]:
        assert found(db, query)[:1] == [text], query
        if query.endswith(("?", "？", "؟", "か", "名字", "อะไร")):
            assert recalled(db, query)[:1] == [text], query


@pytest.mark.parametrize(
    "forms",
    [
        "run runs running ran",
        "книга книги книгой книгами",
        "новый новая новой новых",
        "читать читал читала читают",
        "سيارة السيارة سيارتي سيارات",
        "दवा दवाएं दवाओं",
    ],
)
def test_the_forms_of_a_word_find_each_other(db, forms):
    say_apart(db, *forms.split())
    assert all(sorted(found(db, form)) == sorted(forms.split()) for form in forms.split())


def test_a_rebuild_replaces_old_terms_and_keeps_forgotten_text_out(db):
    say(db, FACT, name="Generous Ada", sent_at=datetime(2024, 3, 1, tzinfo=UTC))
    say(db, "the walrus sleeps", key="other")
    remember(db, {"MEMORY.md": "- lockers are upstairs\n- a walrus bites"})
    search.forget(db, "owner", "walrus")

    def state():
        tables = [sql(db, f"SELECT * FROM {name} ORDER BY id") for name in ("search_passage", "search_shelf")]
        return tables, search.find(db, "owner", "ada locker", 5, agent_id="baton")

    before = state()
    sql(db, "UPDATE search_passage SET terms = ' stale ', labels = '', length = 1 WHERE NOT forgotten")
    rebuild(db)
    assert state() == before and len(before[1]) == 2
    assert found(db, "walrus stale", agent_id="baton") == []


def test_vowel_marks_tell_hindi_words_apart(db):
    say_apart(db, "दिल", "दाल")
    assert found(db, "दाल") == ["दाल"]


@pytest.mark.parametrize(
    "noise",
    ['"', "'; --", "AND OR NOT NEAR(", "tokens: * ^ - + {", "\x00", "1:x @2024", "🎉", "word " * 20_000],
    ids=lambda noise: ascii(noise[:12]),
)
def test_nothing_in_a_query_is_syntax(db, noise):
    say(db, FACT)
    assert found(db, f"{noise} locker") == found(db, f"locker {noise}") == [FACT]
    assert found(db, noise) == found(db, "") == recalled(db, noise) == recalled(db, "") == []


def test_any_text_can_be_indexed_searched_and_forgotten(db):
    @settings(max_examples=25 if db.is_postgres else 100)
    @given(st.text(), st.text())
    def check(text, query):
        say(db, f"{text} marker", name=query)
        assert len(found(db, f"{query} marker")) == len(found(db, f"{text} marker")) == 1
        assert len(recalled(db, query)) <= 1
        assert search.forget(db, "owner", "marker") == 1
        assert found(db, f"{text} {query} marker") == []

    check()


def test_the_speaker_the_date_and_the_question_before_count(db):
    for name, month in (("Ada", 5), ("Bob", 5), ("Ada", 6), ("Bob", 6)):
        say(db, "I baked bread", key=f"{name} {month}", name=name, sent_at=datetime(2024, month, 3, tzinfo=UTC))
    for query, key in {
        "what did Ada bake in May?": "Ada 5",
        "Bob's bread of 3rd May, 2024": "Bob 5",
        "Ada bread 2024-05-03": "Ada 5",
        "what may Ada bake?": "Ada 6",
    }.items():
        assert search.find(db, "owner", query, 1)[0].session_key == key
    for text in ("Morning.", "What is your locker code?", "4417", "Lunch now."):
        say(db, text)
    assert found(db, QUESTION, 2) == ["What is your locker code?", "4417"]
    assert recalled(db, QUESTION) == ["4417"]


def test_another_audience_changes_neither_hits_nor_scores(db):
    say(db, FACT)
    before = search.find(db, "owner", QUESTION, 10, agent_id="baton")
    for number in range(150):
        say(db, f"locker code {number}", audience="group:1")  # even under the same session key and id
    remember(db, {"MEMORY.md": "locker code 1"}, audience="group:1")
    assert search.find(db, "owner", QUESTION, 10, agent_id="baton") == before
    assert found(db, QUESTION, session_key="main") == recalled(db, QUESTION) == [FACT]
    assert found(db, "4417", audience="group:1") == found(db, QUESTION, audience="nobody") == []
    assert search.forget(db, "group:1", "4417") == 0


def read_at_most(monkeypatch, ids):
    for name in ("_IDS_PER_TERM", "_RECALL_IDS_PER_TERM"):
        monkeypatch.setattr(search, name, ids)


def test_other_sessions_and_turns_in_view_neither_show_nor_crowd_out(db, monkeypatch):
    read_at_most(monkeypatch, 20)
    say(db, "locker one", session_id="before /new")
    say(db, "locker two")
    in_view = say(db, "next to it")
    say(db, "locker three", key="side")
    for _ in range(120):
        say(db, "locker")
    say(db, "locker four", key="side")
    hidden = ("main", in_view.id)
    assert set(found(db, "locker", hidden=hidden)) == {"locker one", "locker two", "locker three", "locker four"}
    assert set(found(db, "locker", hidden=hidden, session_key="main")) == {"locker one", "locker two"}
    assert set(found(db, "locker", session_key="side")) == {"locker three", "locker four"}


@pytest.mark.parametrize(
    "filler",
    [
        ["Filler turn {} about the weather"],
        ["The code review {} is late", "Locker {} is free"],
        ["The code for door {} is in a locker room"],
    ],
)
def test_a_first_fact_is_recalled_from_under_filler(db, monkeypatch, filler):
    read_at_most(monkeypatch, 110)  # as if the history were far longer
    say(db, FACT)
    for number in range(240):
        say(db, filler[number % len(filler)].format(number))
    assert found(db, QUESTION)[0] == recalled(db, QUESTION)[0] == FACT
    assert recalled(db, "Write some code that sorts a list of customers by surname and prints it") == []


def test_recall_offers_only_what_really_matches(db):
    small_talk = ["hi", "thanks", "ok go on", "Thank you, sounds good!", "👍", "спасибо", "好的，谢谢", "ありがとう"]
    for text in (*small_talk, FACT, FACT, "My dog is called Rex", "It is time for a new plan"):
        say(db, text)
    for message in (*small_talk, "Is there enough time to cook rice before the guests arrive?", "write some code"):
        assert recalled(db, message) == [], message
    for message in (QUESTION, "locker?", "I'm at the gym, in a hurry and my phone died. Remind me of my locker code"):
        assert recalled(db, message) == [FACT], message
    assert recalled(db, "what's my dog's name?") == ["My dog is called Rex"]
    assert recalled(db, QUESTION, hidden=("main", 0)) == []


def test_recall_needs_the_words_of_a_long_text_near_each_other(db):
    padding = " ".join(f"w{number}" for number in range(300))
    say_apart(db, f"gym {padding} bag {padding} strap", f"{padding} {FACT} {padding}")
    assert recalled(db, "my gym bag has a broken strap") == []
    assert recalled(db, QUESTION) == [f"{padding} {FACT} {padding}"]


def test_memory_is_split_dated_and_kept_to_its_agent(db):
    text = "# Notes\r\n- tea, no sugar\r\n  - green\r\n1. bike is blue\r\n\r\nThe boiler was\nserviced.\n"
    remember(db, {"2025-02-03.md": text, "2025-13-45.md": "walrus", "MEMORY.md": "penguin"})
    hit = search.find(db, "owner", "tea", 1, agent_id="baton")[0]
    day = datetime(2025, 2, 3, tzinfo=UTC)
    assert hit == search.Hit(None, None, "2025-02-03.md", "", day, "- tea, no sugar\r\n  - green", hit.score)
    assert recalled(db, "bike") == ["1. bike is blue"]
    assert recalled(db, "boiler") == ["The boiler was\nserviced."]
    assert [hit.said_at for hit in search.find(db, "owner", "walrus penguin", 5, agent_id="baton")] == [None, None]
    assert found(db, "tea") == found(db, "tea", agent_id="other") == []


def test_unchanged_memory_writes_nothing(db):
    remember(db, {"MEMORY.md": "- tea"})
    written = "SELECT sum(n_tup_ins + n_tup_upd + n_tup_del) FROM pg_stat_xact_user_tables"
    written = written if db.is_postgres else "SELECT total_changes()"
    changes = sql(db, written)[0][0]
    remember(db, {"MEMORY.md": "- tea"})
    assert sql(db, written)[0][0] == changes > 0


def test_the_index_follows_any_edits_of_memory(db):
    animals = ["walrus", "penguin", "otter", "heron"]
    texts = st.lists(st.sampled_from(animals), max_size=4).map("\n\n".join)

    @settings(max_examples=20 if db.is_postgres else 60)
    @given(st.dictionaries(st.sampled_from(["MEMORY.md", "2025-01-01.md"]), texts))
    def check(files):
        remember(db, files)
        for animal in animals:
            hits = search.find(db, "owner", animal, 20, agent_id="baton")
            expected = sorted(name for name, text in files.items() for word in text.split() if word == animal)
            assert sorted(hit.source for hit in hits if hit.content == animal) == expected
            assert bool(hits) == bool(expected)

    check()
    if db.is_postgres:
        assert sql(db, "SELECT id FROM search_token EXCEPT SELECT id FROM search_passage") == []
    else:
        sql(db, "INSERT INTO search_text (search_text) VALUES ('integrity-check')")


def test_what_is_forgotten_stays_out_but_stays_in_the_transcript(db):
    say(db, "about the flat")
    secret = say(db, 'I live at "Hauptstraße" 5')
    say(db, "a nice flat")
    remember(db, {"MEMORY.md": '- flat\n- "HAUPTSTRASSE" 5'})
    assert search.count_containing(db, "owner", " ") == search.forget(db, "owner", "") == 0
    assert search.count_containing(db, "owner", "%") == search.count_containing(db, "owner", "content") == 0
    assert search.count_containing(db, "owner", 'STRAßE" 5') == 1  # memory is counted from its files
    assert search.forget(db, "owner", 'STRAßE" 5') == 2
    search.add(db, secret, "baton")
    remember(db, {"MEMORY.md": '- new flat\n- "HAUPTSTRASSE" 5'})
    assert set(found(db, "flat hauptstrasse", agent_id="baton")) == {"about the flat", "a nice flat", "- new flat"}
    assert search.count_containing(db, "owner", "strasse") == 0
    assert "Hauptstraße" in sql(db, "SELECT entry FROM entry WHERE id = ?", secret.id)[0][0]
    say(db, "Hauptstraße again")
    assert found(db, "hauptstrasse")[0] == "Hauptstraße again"


@pytest.mark.parametrize(
    ("padding", "fact", "query"),
    [
        ("The code is fine. ", FACT + ". ", QUESTION),
        ("今天天气很好", "储物柜密码是4417", "密码"),
        ("x,", "k=4417,", "k"),
    ],
)
def test_an_excerpt_is_the_part_that_matches(padding, fact, query):
    part = search.excerpt(padding * 200 + fact + padding * 200, query, 80)
    assert fact in part
    assert part[0] == part[-1] == "…"
    assert search.excerpt(padding * 200, "walrus", 80).startswith(padding)


@given(st.text("ab 密\n", max_size=80) | st.text(), st.text("ab 密", max_size=5), st.integers(0, 40))
def test_an_excerpt_is_a_piece_of_the_text_and_fits(content, query, max_chars):
    part = search.excerpt(content, query, max_chars)
    assert len(part) <= max_chars
    assert part == content if len(content) <= max_chars else part.strip("…") in content


def test_evidence_recall_on_a_locomo_conversation(shared_data, tmp_path, database):
    """On one store, since it takes seconds."""
    conversation = json.loads((shared_data / "locomo" / "30.json").read_text())
    with closing(Store(tmp_path, database)) as store, store.transaction() as db:
        assert mean(locomo.measure(db, "30", conversation, [])["find@10"]) >= 0.75
