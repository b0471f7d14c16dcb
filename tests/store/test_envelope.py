import re
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest
from sqlmodel import select
from sqlmodel.main import default_registry

import gateway.server.app
import gateway.store.removals
import gateway.store.tokens
from channels.types import Address
from gateway.agent.models.entries import UserMessage
from gateway.store import envelope, inbox
from gateway.store.database import Store
from gateway.store.envelope import Envelope, Lineage, Principal
from gateway.store.tables import InboxRow

STORED_AS = {
    "person": envelope.UserTurn("7", streaming=True),
    "results": envelope.Results("7", streaming=False),
    "task": envelope.ChildTask("t", 60),
    "send": envelope.PeerMessage("t", None),
    "job": envelope.JobFiring("daily"),
    "hook": envelope.HookCall("daily"),
    "fold": envelope.Fold(),
    **{name: envelope.SessionCommand(name, "7") for name in ("compact", "handoff", "pickup", "handback")},
}
BASE = Envelope(
    "agent:main:main",
    Address("telegram", "1", "2", to_person=True),
    Principal("telegram:1", "owner", "owner"),
    Lineage("first", "main", "agent:main:main", "daily", hops=2),
    envelope.UserTurn(),
)


def test_every_trigger_comes_back_from_the_store_under_its_stored_name(tmp_path):
    assert {type(trigger) for trigger in STORED_AS.values()} == set(get_args(envelope.Trigger))
    with closing(Store(tmp_path)) as store, store.transaction() as db:
        for cause, trigger in STORED_AS.items():
            inbox.add(db, inbox.new_row(replace(BASE, trigger=trigger), cause, UserMessage(content="hi")))
        for cause, trigger in STORED_AS.items():
            found = db.exec(select(InboxRow).where(InboxRow.triggered_by(type(trigger)))).all()
            assert {type(row.trigger) for row in found} == {type(trigger)}
            assert [row.envelope for row in found if row.cause == cause] == [replace(BASE, trigger=trigger)]


def test_every_row_refuses_unknown_names():
    for table in (mapper.class_ for mapper in default_registry.mappers):
        with pytest.raises(TypeError, match="sesion_key"):
            table(sesion_key="main")
        with pytest.raises(AttributeError, match="sesion_key"):
            table().sesion_key = "main"


def test_only_the_tables_compare_a_trigger_by_its_stored_name():
    sources = Path(gateway.__file__).parent.rglob("*.py")
    compared = re.compile(r"\.cause\)?(\.(not_)?in_| [=!]= | (not )?in )")
    assert [path.name for path in sources if compared.search(path.read_text())] == ["tables.py"]
