"""/handoff, /pickup and /handback."""

import re
import secrets
from pathlib import PurePosixPath

from channels.types import Button, File
from gateway.engine.commands.command import Answer, Asked
from gateway.engine.commands.control import chosen_model
from gateway.store import handoffs, outbox
from gateway.store.handoffs import HandoffRow
from gateway.store.tables import SessionRow

_NONE = "You have no such handoff."


def _find(asked: Asked, handoff_id: str) -> HandoffRow | None:
    """One's own, or one that was made for this audience."""
    person = handoffs.person_of(asked.row)
    row = (
        asked.db.get(HandoffRow, handoff_id.strip("`").lower()) if handoff_id else handoffs.latest_of(asked.db, person)
    )
    return row if row and (row.person == person or row.audience == asked.row.audience) else None


def handoff(asked: Asked) -> str | None:
    if not (wants_files := re.fullmatch(r"files ([0-9a-f]{8})", asked.arguments)):
        asked.start_chore("handoff", asked.arguments)
        return None
    row = _find(asked, wants_files[1])
    if row is None or (asked.row.in_group and row.audience != asked.row.audience):
        return _NONE
    for name, text in row.files.items():
        file = File(PurePosixPath(name).name, text.encode(errors="replace") or b"\n")
        outbox.post(asked.db, f"reply:{asked.row.source_id}:{name}", asked.row.address, "", file=file)
    return None if row.files else "That handoff has no files of its own."


def pickup(asked: Asked) -> str | Answer | None:
    if asked.row.attachments:
        asked.start_chore("pickup", "", _open_side(asked, None))
        return None
    handoff_id, _, answer = asked.arguments.partition(" ")
    row = _find(asked, handoff_id)
    if row is None:
        return f"{_NONE} Make one with {asked.spell('handoff', 'PURPOSE')}."
    if asked.row.in_group and row.audience != asked.row.audience and answer != "confirm":
        return Answer(
            f"Handoff `{row.id}` comes from another conversation. Everyone here could learn what is in it. "
            f"To go ahead: {asked.spell('pickup', f'{row.id} confirm')}",
            (Button("Bring it here", f"/pickup {row.id} confirm"),),
        )
    asked.start_chore("pickup", row.id, _open_side(asked, row.session_key))
    return None


def _open_side(asked: Asked, returns_to: str | None) -> str:
    here = asked.session
    chat_key = here.parent_key if here.is_side else here.key
    side = SessionRow(
        key=f"{chat_key}:side:{secrets.token_hex(4)}",
        agent_id=here.agent_id,
        kind=here.kind,
        audience=here.audience,
        model=chosen_model(asked.db, here),
        parent_key=chat_key,
        returns_to=returns_to or chat_key,
    )
    asked.db.add(side)
    handoffs.enter_side(asked.db, asked.row.address, asked.row.sender, side.key)
    return side.key


def handback(asked: Asked) -> str | None:
    if not asked.session.is_side:
        return f"You are not in a side session. {asked.spell('pickup')} starts one."
    handoffs.leave_side(asked.db, asked.session.key)
    asked.start_chore("handback", "")
    return None
