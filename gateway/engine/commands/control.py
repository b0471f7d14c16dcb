"""/new, /model, /think, /voice and /allow."""

import re
from difflib import get_close_matches

from channels.types import Button
from gateway.config.agents import THINKING_LEVELS
from gateway.config.chats import EVERYBODY
from gateway.engine.commands.command import Answer, CommandContext, voice_mode
from gateway.routing.bindings import group_senders
from gateway.store import access
from gateway.store.database import notify
from gateway.store.tables import GrantRow

_MODEL_NAME = re.compile(r"[\w.-]+/[\w./:@-]+")
_VOICE_MODES = {
    "on": "I speak every answer",
    "off": "I answer only in text",
    "auto": "I speak my answers to voice notes",
}


def new(ctx: CommandContext) -> str:
    ctx.session.start_afresh()
    return "Started a fresh conversation."


def model(ctx: CommandContext) -> str | Answer:
    name, known = ctx.arguments, ctx.config.named_models
    if not name:
        current = ctx.model
        choices = [Button(other, f"/model {other}") for other in known if other != current]
        return Answer(
            f"This chat uses `{current}`. Change it with {ctx.format_command('model', 'NAME')}, "
            f"or go back to the agent's own with {ctx.format_command('model', 'default')}.",
            tuple(button for button in choices if len(button.command.encode()) <= 64)[:5],
        )
    if name not in known and name != "default" and not _MODEL_NAME.fullmatch(name):
        near = get_close_matches(name, known, 1) or known
        return f"I don't know that model. Use `{'`, `'.join(near)}`, or a name of the form `provider/model`."
    ctx.session.model = None if name == "default" and name not in known else name
    return f"This chat now uses `{ctx.model}`."


def think(ctx: CommandContext) -> Answer:
    level, choices = ctx.arguments.lower(), (*THINKING_LEVELS, "default")
    if level in choices:
        ctx.session.thinking = None if level == "default" else level
    state = f"`{ctx.thinking}`" if ctx.thinking else "left to the model"
    if level in choices:
        caveat = " A model that can't stop thinking uses its lowest level." if ctx.thinking == "off" else ""
        return Answer(f"Thinking in this chat is now {state}.{caveat}")
    unknown = "I don't know that level. " if level else ""
    return Answer(
        f"{unknown}Thinking in this chat is {state}. "
        f"Change it with {ctx.format_command('think', 'LEVEL')}, which is one of `{'`, `'.join(choices)}`.",
        tuple(Button(choice, f"/think {choice}") for choice in choices),
    )


def voice(ctx: CommandContext) -> str | Answer:
    if not ctx.config.tools.speech.model:
        return "I can't speak, because no speech model is set (`tools.speech.model`)."
    channel = ctx.config.channels.get(ctx.row.channel)
    if not (channel and channel.platform.capabilities.voice):
        return "This chat can't play spoken answers."
    if (mode := ctx.arguments.lower()) in _VOICE_MODES:
        ctx.session.voice = mode
        return f"Voice is now `{mode}`: {_VOICE_MODES[mode]}."
    command = ctx.format_command("voice", "on|off|auto")
    unknown, mode = "I don't know that choice. " if mode else "", voice_mode(ctx.db, ctx.session)
    return Answer(
        f"{unknown}Voice is `{mode}`: {_VOICE_MODES[mode]}. Change it with {command}.",
        tuple(Button(choice, f"/voice {choice}") for choice in _VOICE_MODES),
    )


def allow(ctx: CommandContext) -> str:
    row = ctx.row
    if ctx.arguments:
        pairing = access.accept_pairing(ctx.db, ctx.arguments, as_owner=False)
        if pairing is None:
            return "Nobody is waiting with that code. Codes last an hour; they get a new one by writing again."
        notify(ctx.db, "pairing", None)
        return f"`{pairing.platform}:{pairing.user_id}` can now write to me on {pairing.channel}."
    if not row.in_group:
        command = ctx.format_command("allow")
        return f"Send {command} CODE with somebody's pairing code, or {command} in a group."
    ctx.db.merge(GrantRow(kind="group", scope=row.channel, subject=row.chat))
    listed = group_senders(ctx.config, row.origin) if row.origin else None
    those = "The owner, admins and those" if ctx.config.channels[row.channel].exempt_admins else "Those"
    who = f"{those} in `{listed[0]}`" if listed and EVERYBODY not in listed[1] else "Everyone"
    return f"{who} in this group can now talk to me. To undo it: `baton unpair {row.channel}:{row.chat}`"
