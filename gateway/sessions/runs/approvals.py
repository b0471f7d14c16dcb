"""Asks the owner to approve a tool call, and acts on the answer."""

import json
import re
import unicodedata
from dataclasses import dataclass, replace
from typing import Any, Literal

from channels.types import Button
from gateway.agent.models.entries import ToolCall
from gateway.agent.prompt import gateway_note, plain_name
from gateway.agent.tool import Proposal, ToolError, Wait
from gateway.sessions.runs.run_context import RunContext
from gateway.store import approvals, inbox, outbox, scopes
from gateway.store.access import owners_dm
from gateway.store.approvals import ApprovalRow
from gateway.store.database import Db, Store
from gateway.store.envelope import Results
from gateway.store.tables import RunRow, new_id

NOT_RUN = {
    "denied": "Denied by the owner, so the call was not made. Do not try another way round.",
    "expired": "The owner did not answer within an hour, which counts as a denial. The call was not made.",
}


@dataclass(frozen=True)
class Approvals:
    """Requests and checks the owner's approval for one run's tool calls."""

    caller: RunContext
    store: Store

    @property
    def _scope(self) -> scopes.Scope:
        """All checks are writes of one scope, so that a reply's calls pass them in order."""
        return scopes.of_audience(self.caller.session.audience)

    async def is_given(self, call: ToolCall) -> bool:
        """Whether the call is approved. A single approval is used up here, so that a crash can't run it twice."""
        caller = self.caller

        def use(db: Db) -> bool:
            if once := approvals.unused(db, caller.run.id, call):
                once.used = True
            elif approvals.covers_session(db, caller.session, caller.run, call.name):
                approvals.record(db, caller.run, call, "approved", "by an earlier answer for this session")
            else:
                return False
            return True

        return await self.store.write_in(self._scope, use)

    async def is_accepted(self, call: ToolCall, proposal: Proposal) -> bool:
        """Whether this very change is approved, which uses the approval up. No answer for the session covers one."""

        def use(db: Db) -> ApprovalRow | None:
            if once := approvals.unused(db, self.caller.run.id, call):
                once.used = True
            return once

        approval = await self.store.write_in(self._scope, use)
        if approval and approval.digest != proposal.digest:
            raise ToolError(proposal.outdated)
        return approval is not None

    async def is_waiting_to_run(self, call: ToolCall) -> bool:
        return await self.store.write_in(self._scope, approvals.unused, self.caller.run.id, call) is not None

    async def note_refusal(self, call: ToolCall, reason: str) -> None:
        await self.store.write_in(self._scope, approvals.record, self.caller.run, call, "refused", reason)

    def ask(self, db: Db, call: ToolCall, arguments: dict[str, Any], reason: str) -> Wait:
        return self._ask(db, call, f"call `{call.name}`", shown_exactly(arguments), reason)

    def propose(self, db: Db, call: ToolCall, proposal: Proposal) -> Wait:
        shown = fenced(proposal.shown, proposal.language)
        action = _visible(proposal.action)
        return self._ask(db, call, action, shown, proposal.reason, diff=shown, digest=proposal.digest)

    def _ask(self, db: Db, call: ToolCall, what: str, shown: str, reason: str, **proposed: str) -> Wait:
        caller, run = self.caller, self.caller.run
        here = run.by_admin and run.job_id is None
        address = run.address if here else owners_dm(db, caller.config)
        approval = ApprovalRow.of(
            run.envelope, run_id=run.id, session_id=run.session_id, call=call, asked_at=address, **proposed
        )
        db.add(approval)
        approvals.record(db, run, call, "asked", reason)
        name = run.origin.author.name if run.origin else ""
        source = f"job `{run.job_id}`" if run.job_id else f"{plain_name(name)} (`{run.sender}`)"
        text = (
            f"`{caller.agent.id}` wants to {what}{'' if here else f' for {source} in `{run.session_key}`'}:"
            f"\n\n{shown}\n\nIt needs approval, as {reason}. "
            f"This is request `{approval.id}`; it lasts an hour."
        )
        buttons = [Button("Allow once", f"/approve {approval.id}"), Button("Deny", f"/deny {approval.id}")]
        if not proposed:
            buttons.insert(1, Button("Allow for this session", f"/approve {approval.id} session"))
        outbox.post(db, f"approval:{approval.id}", address, text, buttons, answers=run if here else None)
        if not here and run.job_id is None:
            notice = "That needs the owner's approval. I have asked."
            outbox.post(db, f"approval:{run.trigger_id}:told", run.address, notice, answers=run)
        return Wait("approval", (approval.id,), approvals.LIFETIME.total_seconds())


def shown_exactly(arguments: dict[str, Any]) -> str:
    """Format arguments as a code block that they can't close, escaping characters that hide or reorder text."""
    lines = []
    for name, value in arguments.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        lines.append(f"{name}: " + text.replace("\n", "\n  "))
    return fenced("\n".join(lines) or "(no arguments)")


def fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{_visible(text)}\n{fence}"


def _visible(text: str) -> str:
    hidden = ("Cc", "Cf", "Cs", "Zl", "Zp")
    return "".join(
        ascii(each)[1:-1] if each not in "\n\t" and unicodedata.category(each) in hidden else each for each in text
    )


def settle(
    db: Db, approval: ApprovalRow, state: Literal["approved", "denied", "expired"], by: str | None = None
) -> None:
    approval.state = state
    approval.for_session &= not approval.digest  # it would cover ordinary writes, which the owner was not asked about
    detail = ("for the session" if approval.for_session else "once") if state == "approved" else ""
    approvals.record(db, approval, approval.call, state, detail, by)
    source_id, name = f"approval:{approval.id}:{state}", approval.call.name
    if not approval.left_behind:
        inbox.wake(db, db.get_one(RunRow, approval.run_id))
    elif state == "approved":
        approval.run_id, approval.call = new_id(), approval.call.model_copy(update={"id": f"call_{new_id()}"})
        envelope = replace(approval.envelope, trigger=Results(approval.message_id, approval.streaming))
        note = gateway_note(f"The owner has now approved your earlier call to {name}. Report its result.")
        inbox.add(db, inbox.new_row(envelope, source_id, note, run_id=approval.run_id, call=approval.call))
    else:
        note = gateway_note(f"Your earlier call to {name}: {NOT_RUN[state]}")
        inbox.add_note(db, approval, approval.session_key, source_id, note)
        if state == "expired" or approval.asked_at != approval.address:
            outbox.post(db, source_id, approval.address, f"The call to `{name}` was not approved, so it was not made.")


async def expire_overdue(store: Store) -> None:
    def expire(db: Db) -> None:
        for approval in approvals.overdue(db):
            settle(db, approval, "expired")

    if await store.read(approvals.overdue):
        await store.write(expire)
