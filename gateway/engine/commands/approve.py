"""/approve and /deny: the owner's answers to requests for approval."""

from gateway.engine.commands.command import CommandContext
from gateway.sessions.runs.approvals import settle
from gateway.store import approvals
from gateway.store.approvals import ApprovalRow
from gateway.util.clock import now


def _chosen(ctx: CommandContext, command: str) -> ApprovalRow | str:
    words = [word.strip("`") for word in ctx.arguments.lower().split() if word not in ("once", "session")]
    if words:
        approval = ctx.db.get(ApprovalRow, words[0])
        if approval and approval.state == "asked" and approval.expires_at > now():
            return approval
        state = approval and ("expired" if approval.state == "asked" else approval.state)
        return f"That request is closed ({state})." if approval else "There is no such request."
    me, open_requests = ctx.row, approvals.waiting(ctx.db, ApprovalRow.expires_at > now())
    # Only what was shown here may be answered without its id.
    here = [each for each in open_requests if _was_shown_here(ctx, each)]
    if len(here) == 1:
        return here[0]
    listed = here or [each for each in open_requests if me.audience in ("owner", each.audience)]
    lines = [f"- {ctx.format_command(command, each.id)}: `{each.call.name}` in `{each.session_key}`" for each in listed]
    return "\n".join(["Say which:", "", *lines]) if lines else "Nothing is waiting for approval."


def _was_shown_here(ctx: CommandContext, approval: ApprovalRow) -> bool:
    me, there = ctx.row, approval.asked_at
    if me.in_group:
        return (there.channel, there.chat) == (me.channel, me.chat) and me.thread in (None, there.thread)
    to_owner = there != approval.address or approval.audience == "owner"
    return there.channel == me.channel and (there.chat == me.chat or (me.audience == "owner" and to_owner))


def approve(ctx: CommandContext) -> str:
    if isinstance(approval := _chosen(ctx, "approve"), str):
        return approval
    approval.for_session = "session" in ctx.arguments.lower().split()
    settle(ctx.db, approval, "approved", ctx.row.sender)
    return f"Allowed `{approval.call.name}` {'for this session' if approval.for_session else 'once'}."


def deny(ctx: CommandContext) -> str:
    if isinstance(approval := _chosen(ctx, "deny"), str):
        return approval
    settle(ctx.db, approval, "denied", ctx.row.sender)
    return f"Denied `{approval.call.name}`."
