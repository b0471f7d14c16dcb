"""Holds a stranger's direct messages until the owner accepts their pairing code."""

import logging
import os
import shlex
import sys
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from channels.types import Incoming
from gateway.agent.prompt import plain_name
from gateway.config import Config
from gateway.store import access, outbox
from gateway.store.database import Db
from gateway.store.tables import Disposition, PairingRow
from gateway.util.clock import now

log = logging.getLogger(__name__)

MAX_HELD = 20
_REMIND_AFTER = timedelta(minutes=5)


def hold(db: Db, config: Config, message: Incoming, platform: str, source_id: str) -> Disposition:
    """Keep the message until the owner decides, and give its writer the code."""
    author = message.author
    pairing = access.open_pairing(db, message.address.channel, platform, author.id, author.name)
    if pairing.told_at is None or now() - pairing.told_at > _REMIND_AFTER:
        pairing.told_at = now()
        notice = (
            f"I don't know you yet. Your pairing code is `{pairing.code}`, and it lasts an hour from your first "
            "message. Give it to this bot's owner, and once they accept it I will answer what you wrote."
        )
        outbox.post(db, f"reply:{source_id}", message.address, notice, answers=message)
        _tell_console(db, config, pairing)
    if len(pairing.held) >= MAX_HELD:
        return "refused"
    pairing.held = (*pairing.held, message)
    return "held"


def correct(db: Db, edited: Incoming) -> bool:
    """Put an edit in the place of the held message. False if that is not held."""
    assert edited.edit
    id, pairing = edited.edit.original_id, db.get(PairingRow, (edited.address.channel, edited.author.id))
    if pairing is None or all(each.id != id for each in pairing.held):
        return False
    new = replace(edited, id=id, sent_at=edited.edit.original_sent_at, edit=None)
    pairing.held = tuple(new if each.id == id else each for each in pairing.held)
    return True


def _tell_console(db: Db, config: Config, pairing: PairingRow) -> None:
    who = f"{plain_name(pairing.name)} ({pairing.platform}:{pairing.user_id}) wrote on {pairing.channel}."
    command = f"{_own_command()} pair {pairing.code}"
    where = "" if config.path == Path("agents.yaml").absolute() else f" --config {shlex.quote(str(config.path))}"
    if config.owner or access.grants(db).owners:
        log.warning("%s To let them in (add --owner if that is you):\n\n    %s%s\n", who, command, where)
    else:
        log.warning("%s If that is you, run this in another terminal:\n\n    %s --owner%s\n", who, command, where)


def _own_command() -> str:
    program = Path(sys.executable).with_name("baton")
    return shlex.quote(os.path.relpath(program) if program.is_relative_to(Path.cwd()) else str(program))
