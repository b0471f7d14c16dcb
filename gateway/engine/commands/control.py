"""Commands that change something."""

import re
from difflib import get_close_matches

from channels.types import Button
from gateway.config.chats import EVERYBODY
from gateway.engine.commands.command import Answer, Asked
from gateway.routing.bindings import group_senders
from gateway.store import access
from gateway.store.database import Db, hint
from gateway.store.pins import group_key
from gateway.store.tables import GrantRow, SessionRow

_MODEL_NAME = re.compile(r"[\w.-]+/[\w./:@-]+")


def new(asked: Asked) -> str:
    asked.session.start_afresh()
    return "Started a fresh conversation."


def chosen_model(db: Db, session: SessionRow) -> str | None:
    """A thread follows its group's choice until it makes its own."""
    if session.model or session.kind != "group":
        return session.model
    group = db.get(SessionRow, group_key(session.key))
    return group.model if group else None


def model(asked: Asked) -> str | Answer:
    name, known = asked.arguments, asked.config.named_models
    if not name:
        current = chosen_model(asked.db, asked.session) or asked.agent.model
        choices = [Button(other, f"/model {other}") for other in known if other != current]
        return Answer(
            f"This chat uses `{current}`. Change it with {asked.spell('model', 'NAME')}, "
            f"or go back to the agent's own with {asked.spell('model', 'default')}.",
            tuple(button for button in choices if len(button.command.encode()) <= 64)[:5],
        )
    if name not in known and name != "default" and not _MODEL_NAME.fullmatch(name):
        near = get_close_matches(name, known, 1) or known
        return f"I don't know that model. Use `{'`, `'.join(near)}`, or a name of the form `provider/model`."
    asked.session.model = None if name == "default" and name not in known else name
    return f"This chat now uses `{chosen_model(asked.db, asked.session) or asked.agent.model}`."


def allow(asked: Asked) -> str:
    row = asked.row
    if asked.arguments:
        pairing = access.accept_pairing(asked.db, asked.arguments, as_owner=False)
        if pairing is None:
            return "Nobody is waiting with that code. Codes last an hour; they get a new one by writing again."
        hint(asked.db, "pairing", None)
        return f"`{pairing.platform}:{pairing.user_id}` can now write to me on {pairing.channel}."
    if not row.in_group:
        return (
            f"Send {asked.spell('allow', 'CODE')} with somebody's pairing code, or {asked.spell('allow')} in a group."
        )
    asked.db.merge(GrantRow(kind="group", scope=row.channel, subject=row.chat))
    listed = group_senders(asked.config, row.origin) if row.origin else None
    who = f"The owner, admins and those in `{listed[0]}`" if listed and EVERYBODY not in listed[1] else "Everyone"
    return f"{who} in this group can now talk to me. To undo it: `baton unpair {row.channel}:{row.chat}`"
