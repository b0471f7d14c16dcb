"""The action that cancels a run or a whole request, and tells the chat that asked."""

from sqlmodel import col, select

from gateway.server.web.dashboard.page_request import PageError, PageRequest
from gateway.server.web.dashboard.timeline import notice_id, runs_of
from gateway.sessions.runs import cancelling
from gateway.store import outbox, tasks
from gateway.store.database import Db
from gateway.store.envelope import Fold
from gateway.store.tables import InboxRow, RunRow, WorkRow
from gateway.store.tasks import TaskRow

_TOO_LATE = "That work has ended already, or there is none."


def cancel(db: Db, request: PageRequest) -> str:
    if run_id := request.text("run"):
        _cancel_run(db, request, run_id)
    else:
        _cancel_trigger(db, request, request.text("trigger"))
    return "Cancelled."


def _cancel_run(db: Db, request: PageRequest, run_id: str) -> None:
    task = next(iter(tasks.where(db, TaskRow.run_id == run_id)), None)
    work = task or db.get(RunRow, run_id) or db.exec(select(InboxRow).where(InboxRow.run_id == run_id)).first()
    if work is None or not cancelling.cancel_one(db, request.config, run_id):
        raise PageError(_TOO_LATE, 409)
    _tell_chat(db, run_id, work, f"the task “{task.label}”" if task else "")


def _cancel_trigger(db: Db, request: PageRequest, trigger_id: str) -> None:
    run_ids = {run.id for run in runs_of(db, trigger_id)}

    def is_its(work: WorkRow) -> bool:
        return work.id in run_ids if isinstance(work, RunRow) else work.trigger_id == trigger_id

    first = db.exec(select(InboxRow).where(InboxRow.trigger_id == trigger_id).order_by(col(InboxRow.id))).first()
    if first is None or not (cancelled := cancelling.cancel(db, request.config, cancelling.Selection(is_its))):
        raise PageError(_TOO_LATE, 409)
    cancelling.tell_parent(db, "The owner", cancelled.tasks)
    _tell_chat(db, trigger_id, first)


def _tell_chat(db: Db, work_id: str, work: WorkRow, what: str = "") -> None:
    if not isinstance(work.trigger, Fold):  # nobody has asked for that
        what = what or (f"this run of `{work.job_id}`" if work.job_id else "this request")
        notice = f"The owner cancelled {what} from the dashboard."
        outbox.post(db, notice_id(work_id), work.address, notice, answers=work)
