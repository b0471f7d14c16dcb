import ast
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy.exc import IntegrityError
from sqlmodel import update

import gateway
from gateway.agent.models.entries import UserMessage
from gateway.store import states
from gateway.store.database import Store
from gateway.store.states import IllegalMove
from gateway.store.tables import InboxRow, RunRow
from gateway.store.tasks import TaskRow

WORK = {"channel": "telegram", "chat": "1", "session_key": "main", "audience": "owner", "sender": "a", "role": "owner"}


def a_run(**values):
    return RunRow(**WORK | values, session_id="1")


def a_row():
    return InboxRow(**WORK, source_id="1", message=UserMessage(content="hi"))


def a_task():
    child = {"child_key": "child", "child_ceiling": (), "agent_id": "main", "label": "", "text": ""}
    return TaskRow(**WORK, **child, id="t", run_id="t", parent_run_id="r", kind="spawn")


@pytest.fixture
def db(tmp_path, url):
    with closing(Store(tmp_path, url)) as store, store.transaction() as db:
        yield db
        db.rollback()


def stored(db, row):
    return db.connection().exec_driver_sql(f"select state from {row.__tablename__}").scalar_one()


def test_rows_go_forward_and_never_back(db):
    db.add_all([run := a_run(), row := a_row(), task := a_task()])
    for subject, move, arguments, state in [
        (row, states.claim, [run], "claimed"),
        (row, states.take, [run], "taken"),
        (row, states.finish, [], "done"),
        (run, states.park_run, [None], "parked"),
        (run, states.resume_run, [], "running"),
        (run, states.end_run, ["ok"], "ended"),
        (task, states.start_task, [], "running"),
        (task, states.end_task, ["ok", ""], "ended"),
    ]:
        move(db, subject, *arguments)
        assert subject.state == stored(db, subject) == state
    for subject, move, arguments in [
        (row, states.claim, [run]),
        (row, states.finish, []),
        (run, states.park_run, [None]),
        (run, states.end_run, ["cancelled"]),
        (task, states.queue_task, [run]),
        (task, states.end_task, ["cancelled", ""]),
    ]:
        with pytest.raises(IllegalMove):
            move(db, subject, *arguments)


def test_the_store_refuses_a_move_from_a_state_that_the_row_has_left(db):
    db.add(run := a_run())
    db.flush()
    db.connection().execute(update(RunRow).values(state="ended"))
    with pytest.raises(IllegalMove):
        states.park_run(db, run, None)
    assert stored(db, run) == "ended"


@pytest.mark.parametrize("flushed", [False, True])
def test_a_failed_attempt_undoes_its_moves(db, flushed):
    db.add(row := a_row())
    with pytest.raises(KeyError), db.attempt():
        states.finish(db, row)
        if flushed:
            db.flush()
        raise KeyError
    assert row.state == stored(db, row) == "pending"


def test_a_session_has_one_live_run(db):
    db.add_all([first := a_run(), a_run(session_key="other")])
    states.end_run(db, first, "ok")
    db.add(second := a_run())
    states.park_run(db, second, None)
    with pytest.raises(IntegrityError), db.attempt():
        db.add(a_run())


@pytest.mark.parametrize("make", [a_run, a_row, a_task])
def test_a_state_cannot_be_assigned(make):
    with pytest.raises(IllegalMove):
        make().state = "ended"


def test_no_other_module_writes_these_states():
    """An assignment raises at run time. This also finds those that no test reaches, and UPDATE statements."""
    root, writers = Path(gateway.__file__).parent, set()
    for path in root.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute) and node.attr == "state" and isinstance(node.ctx, ast.Store):
                writers.add((path.name, ast.unparse(node.value)))
            if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "values":
                assert "state" not in [keyword.arg for keyword in node.keywords] or "Outbox" in ast.unparse(node), path
    assert {each for each in writers if each[0] != "outbox.py" and each[1] not in ("approval", "reply")} == set()
