"""The table of chat commands, and their dispatch. Each is answered in the transaction that stores it."""

import logging
from dataclasses import dataclass

from channels.commands import parse_command
from channels.types import MenuItem
from gateway.agent.models.catalog import Catalog
from gateway.config import LiveConfig
from gateway.engine.commands import approve, block, changes, context, control, cron, handoff, report, undo, work
from gateway.engine.commands.command import Answer, ChatCommand, CommandContext
from gateway.store import inbox, outbox
from gateway.store.database import Db, is_outage
from gateway.store.tables import InboxRow, SessionRow
from gateway.util.secrets import Redactor

log = logging.getLogger(__name__)


def _help(ctx: CommandContext) -> str:
    lines = [
        f"- {ctx.format_command(command.name, command.arguments)}: {command.description}"
        for command in _LISTED
        if command.permits(ctx.row)
    ]
    return "\n".join(["Write to me, or use a command:", "", *lines])


_HELP = ChatCommand("help", "List the commands", _help)
_LISTED = (
    _HELP,
    ChatCommand("new", "Start a fresh conversation", control.new, who="owner in groups", queued=True),
    ChatCommand("reset", "The same as new", control.new, who="owner in groups", queued=True),
    ChatCommand("retry", "Ask the last request again, without its answer", undo.retry, queued=True),
    ChatCommand("undo", "Take back the last request and its answer", undo.undo, queued=True),
    ChatCommand("stop", "Stop the work in progress", work.stop),
    ChatCommand("status", "Show the agent, session, model, context and cost", report.status),
    ChatCommand("context", "Show what fills the context window", context.context, reads_much=True),
    ChatCommand("compact", "Condense the conversation now", context.compact, "[FOCUS]", who="owner in groups"),
    ChatCommand("pin", "Keep a rule in every request", context.pin, "TEXT", who="owner in groups"),
    ChatCommand("pins", "List the pinned rules", context.list_pins),
    ChatCommand("unpin", "Remove a pinned rule", context.unpin, "NUMBER"),
    ChatCommand("memory", "Show the memory files", context.show_memory, "[FILE]", reads_much=True),
    ChatCommand("forget", "Take text out of memory and search", context.forget, "TEXT", who="owner in groups"),
    ChatCommand("handoff", "Write a document for another session or tool", handoff.handoff, "[PURPOSE]"),
    ChatCommand("pickup", "Start a side session from a handoff", handoff.pickup, "[ID or PATH]"),
    ChatCommand("handback", "Leave the side session, and report back", handoff.handback),
    ChatCommand("tasks", "Show the tree of running work", work.list_tasks),
    ChatCommand("usage", "Show tokens and cost", report.spent, "[DAYS]", reads_much=True),
    ChatCommand("agents", "List the agents and their record", work.agents, reads_much=True),
    ChatCommand("rate", "Rate the last result of a child", work.rate, "1-5"),
    ChatCommand("cron", "List this chat's jobs, or act on one", cron.cron, "[ACTION ID]"),
    ChatCommand("skills", "List the agent's skills", report.list_skills, reads_much=True),
    ChatCommand("approve", "Allow a call that is waiting", approve.approve, "[ID] [session]", who="owner"),
    ChatCommand("deny", "Refuse a call that is waiting", approve.deny, "[ID]", who="owner"),
    ChatCommand("changes", "List or undo changes to persona and skills", changes.changes, "[undo]", who="owner"),
    ChatCommand("whoami", "Show your id, your role and this chat's id", report.whoami),
    ChatCommand("tools", "List the agent's tools", report.tools),
    ChatCommand("model", "Show or change this chat's model", control.model, "[NAME]", who="owner", queued=True),
    ChatCommand("think", "Show or change how much it thinks here", control.think, "[LEVEL]", who="owner", queued=True),
    ChatCommand("voice", "Choose when answers are spoken", control.voice, "[on|off|auto]", who="owner in groups"),
    ChatCommand("allow", "Let in a person by pairing code, or this group", control.allow, "[CODE]", who="owner"),
    ChatCommand("block", "Shut out a person or a chat, or list who is", block.block, "[CHANNEL:ID]", who="owner"),
    ChatCommand("unblock", "Lift a block", block.unblock, "CHANNEL:ID", who="owner"),
)
# Some platforms send /start when a chat is opened.
COMMANDS = {command.name: command for command in _LISTED} | {"start": _HELP}
USAGES = {command.name: command.arguments for command in _LISTED}
MENU = tuple(
    MenuItem(command.name, command.description, bool(command.arguments), takes_file=command.name == "pickup")
    for command in _LISTED
)


@dataclass(frozen=True)
class Commands:
    live_config: LiveConfig
    catalog: Catalog
    redact: Redactor

    async def prepare(self, name: str) -> None:
        """Load what the command needs, which can't be done inside its transaction."""
        if name in ("status", "context"):
            await self.catalog.prepare(self.live_config.current.named_models)

    def submit(self, db: Db, session: SessionRow, row: InboxRow, name: str, found: tuple[object, ...] | None) -> None:
        """Answer now, unless the command changes the session and has to wait for the messages before it."""
        command = COMMANDS[name]
        if command.queued and command.permits(row) and inbox.is_busy(db, session.key):
            inbox.add(db, row)
            return
        self.answer(db, session, row, found)
        if row.kind == "message":  # /retry
            inbox.add(db, row)

    def answer(self, db: Db, session: SessionRow, row: InboxRow, found: tuple[object, ...] | None = None) -> None:
        typed = parse_command(row.message.content)
        assert typed is not None
        command, config = COMMANDS[typed.name], self.live_config.current
        ctx = CommandContext(db, config, self.catalog, self.redact, session, row, typed.arguments.strip(), found)
        if session.agent_id not in config.agent_by_id:
            reply: str | Answer | None = f"The agent `{session.agent_id}` is no longer set up. Send the command again."
        elif command.permits(row):
            reply = _run_handler(command, ctx)
        else:
            is_anonymous = row.origin and row.origin.author.is_anonymous
            why = " I can't tell who you are while you write anonymously." if is_anonymous else ""
            reply = f"Only the owner can use {ctx.format_command(command.name)} here.{why}"
        if reply := Answer(reply) if isinstance(reply, str) else reply:
            outbox.post(db, f"reply:{row.source_id}", row.address, reply.text, reply.buttons, answers=row)


def _run_handler(command: ChatCommand, ctx: CommandContext) -> str | Answer | None:
    """Run a command's handler, and answer even if it fails. Otherwise it would be redelivered for ever."""
    try:
        with ctx.db.attempt():
            return ctx.looked_up(command.handler) if command.reads_much else command.handler(ctx)
    except Exception as error:
        if is_outage(error):
            raise
        log.exception("The command %s failed", command.name)
        return "That command failed. The gateway's log says why."
