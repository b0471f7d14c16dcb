from contextlib import closing

from sqlmodel import delete, select

from gateway.agent.models.entries import ENTRY, AssistantMessage, Compaction, Header, ToolCall, ToolSchema, UserMessage
from gateway.store import bulk, fragments, inbox, transcript
from gateway.store.database import Store
from gateway.store.tables import EntryRow, FragmentRow

RULES = "Be kind. " * 30
TOOLS = (ToolSchema(name="read", description='A "tools": [ and a \\n', parameters={"type": "object"}),)


def test_entries_come_back_whole_and_a_fragment_goes_with_its_last_user(tmp_path, url):
    said = (
        UserMessage(content="Grüße\0 [1]"),
        AssistantMessage.of("Hi", [ToolCall(id="1", name="read", arguments="{}")]),
    )
    written = {
        name: [
            Compaction(how="history", kept=(*said, *said, UserMessage(content=name), AssistantMessage())),
            Header(model="m", system=f'{RULES}\n\nThis is {name}, "tools": [\n\n', tools=TOOLS),
            *said,
        ]
        for name in ("Adalind", "Bob")
    }
    with closing(Store(tmp_path, url)) as store, store.transaction() as db:
        for name, entries in written.items():
            session = inbox.open_session(db, name, agent_id="main", kind="api", audience=name)
            for entry in entries:
                transcript.append(db, session, name, entry)
            assert transcript.conversation(db, session) == transcript.of_run(db, name) == entries
        texts = "".join(db.exec(select(FragmentRow.text)))
        assert texts.count(RULES) == texts.count('"parameters"') == 1

        db.exec(delete(EntryRow).where(EntryRow.session_key == "Adalind"))
    with closing(Store(tmp_path, url)) as store:
        fragments.remove_unused(bulk.Steps(store, is_shared=False))
    with closing(Store(tmp_path, url)) as store, store.transaction() as db:
        assert "Adalind" not in "".join(db.exec(select(FragmentRow.text)))
        assert [row.entry for row in db.exec(select(EntryRow).order_by(EntryRow.id))] == written["Bob"]


def test_a_history_of_many_messages_has_few_fragments_and_shares_them_as_it_grows_or_slides():
    said = [UserMessage(content=f"Message {number}") for number in range(3002)]
    first, grown, slid = (Compaction(how="history", kept=kept) for kept in (said[:3000], said, said[2:]))
    known = fragments.of_compaction(first)
    assert len(known) < 300 and ENTRY.validate_json("".join(known)) == first
    for later in (grown, slid):
        assert len("".join({*fragments.of_compaction(later)} - {*known})) < len("".join(known)) / 20
