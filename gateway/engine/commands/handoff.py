"""/handoff, /pickup and /handback."""

import re
import secrets
from pathlib import PurePosixPath

from channels.types import Button, File
from gateway.engine.commands.command import Answer, CommandContext, chosen
from gateway.store import handoffs, outbox
from gateway.store.handoffs import HandoffRow
from gateway.store.tables import SessionRow

_NONE = "You have no such handoff."
_ID = re.compile(r"[0-9a-fA-F]+")


def _find(ctx: CommandContext, handoff_id: str) -> HandoffRow | None:
    """Find a handoff that the sender made or that was made for this audience. Without an id, their latest."""
    person = handoffs.person_of(ctx.row)
    row = ctx.db.get(HandoffRow, handoff_id.strip("`").lower()) if handoff_id else handoffs.latest_of(ctx.db, person)
    return row if row and (row.person == person or row.audience == ctx.row.audience) else None


def handoff(ctx: CommandContext) -> str | None:
    if not (wants_files := re.fullmatch(r"files ([0-9a-f]{8})", ctx.arguments)):
        ctx.start_run("handoff", ctx.arguments)
        return None
    row = _find(ctx, wants_files[1])
    if row is None or (ctx.row.in_group and row.audience != ctx.row.audience):
        return _NONE
    for name, text in row.files.items():
        file = File(PurePosixPath(name).name, text.encode() or b"\n")
        outbox.post(ctx.db, f"reply:{ctx.row.source_id}:{name}", ctx.row.address, "", file=file, answers=ctx.row)
    return None if row.files else "That handoff has no files of its own."


def pickup(ctx: CommandContext) -> str | Answer | None:
    if ctx.row.attachments:
        ctx.start_run("pickup", "", _open_side(ctx, None))
        return None
    handoff_id, _, answer = ctx.arguments.partition(" ")
    row = _find(ctx, handoff_id)
    path = ctx.arguments.strip("`\"' ")
    if row is None and path and not _ID.fullmatch(path.partition(" ")[0].rstrip("`")):
        ctx.start_run("pickup", path, _open_side(ctx, None))
        return None
    if row is None:
        return f"{_NONE} Make one with {ctx.format_command('handoff', 'PURPOSE')}."
    if ctx.row.in_group and row.audience != ctx.row.audience and answer != "confirm":
        return Answer(
            f"Handoff `{row.id}` comes from another conversation. Everyone here could learn what is in it. "
            f"To go ahead: {ctx.format_command('pickup', f'{row.id} confirm')}",
            (Button("Bring it here", f"/pickup {row.id} confirm"),),
        )
    ctx.start_run("pickup", row.id, _open_side(ctx, row.session_key))
    return None


def _open_side(ctx: CommandContext, returns_to: str | None) -> str:
    here = ctx.session
    chat_key = here.parent_key if here.is_side else here.key
    side = SessionRow(
        key=f"{chat_key}:side:{secrets.token_hex(4)}",
        agent_id=here.agent_id,
        kind=here.kind,
        audience=here.audience,
        **chosen(ctx.db, here)._asdict(),
        parent_key=chat_key,
        inherited_request=here.request_id,
        returns_to=returns_to or chat_key,
    )
    ctx.db.add(side)
    handoffs.enter_side(ctx.db, ctx.row.address, ctx.row.sender, side.key)
    return side.key


def handback(ctx: CommandContext) -> str | None:
    if not ctx.session.is_side:
        return f"You are not in a side session. {ctx.format_command('pickup')} starts one."
    handoffs.leave_side(ctx.db, ctx.session.key)
    ctx.start_run("handback", "")
    return None
