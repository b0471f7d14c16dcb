from importlib import import_module
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from gateway.cli.shared import ConfigOption
from gateway.util.text import well_formed

COMMANDS = {
    "init": ("init", "Set up a model and bots, and write agents.yaml and .env. Never overwrites."),
    "import": ("importing", "Move in from another gateway."),
    "run": ("run", "Start the gateway."),
    "worker": ("run", "Run sessions for the gateways on a PostgreSQL store. It connects no bot."),
    "chat": ("chat", "Talk to your agent in the terminal, whether or not the gateway is running."),
    "check": ("check", "Load agents.yaml and report every error in it. Connects to nothing."),
    "doctor": ("doctor", "Check the whole set-up and say how to fix it. Makes one tiny real call to each model."),
    "why": ("why", "Explain what became of recent messages."),
    "dashboard": ("dashboard", "Print a link that signs in to the dashboard."),
    "token": ("token", "Tokens for programs that use the API or /metrics."),
    "mcp": ("mcp", "Log in to MCP servers that use OAuth."),
    "route": ("route", "Explain whether a message would be let in, and which agent would answer it. Sends nothing."),
    "pair": ("access", "Accept a pairing code."),
    "unpair": ("access", "Revoke a person or a group that was let in by pairing or /allow, and stop their work."),
    "sessions": ("sessions", "Read, search and import conversations."),
    "handoff": ("handoff", "Print a handoff document for a session. It costs two or three model calls."),
    "cron": ("cron", "Schedule work, and see what became of it."),
    "outbox": ("outbox", "See and retry messages that have not arrived."),
    "usage": ("usage", "Show tokens and cost by agent, model, person and day."),
    "agents": ("usage", "Show each agent's record as a child, by task type."),
    "audit": ("usage", "List approvals, denials and refused calls, the newest first."),
    "eval": ("evaluate", "Measure your own models."),
    "db": ("db", "Move the store."),
    "backup": ("backup", "Copy the store, memory, workspaces and attachments into one file. Baton may be running."),
    "restore": ("backup", "Bring a backup back, here or in an empty folder. No old reply is sent again."),
    "prune": (
        "prune",
        "Delete old conversations, records, attachments and scratch folders. Memory and workspaces stay.",
    ),
    "erase": ("prune", "Delete what is stored about one person, and stop their work."),
    "schema": ("check", "Print a JSON Schema of agents.yaml, for editors."),
    "service": ("service", "Print a systemd unit or a launchd file that keeps the gateway running."),
}
"""Each command's module in gateway.cli, and its help. The module has a function of that name, or a group, `app`."""


class _LazyCommands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            return None
        module_name, help_text = COMMANDS[cmd_name]
        module, holder = import_module(f"gateway.cli.{module_name}"), typer.Typer()
        if hasattr(module, "app"):
            holder.add_typer(module.app, name=cmd_name, help=help_text)
        else:
            holder.command(cmd_name, help=help_text)(getattr(module, cmd_name))
        return _with_well_formed_text(typer.main.get_group(holder).commands[cmd_name])

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """List the commands without importing them."""
        listed = [TyperCommand(name, help=help_text) for name, (_, help_text) in COMMANDS.items()]
        TyperGroup(commands=listed, help=self.help, params=self.params).format_help(ctx, formatter)


def _with_well_formed_text(command: Any) -> Any:
    """Replace lone surrogates in a command's text arguments, which is how bytes that are not UTF-8 arrive.

    A `Path` keeps them, or it would name another file.
    """
    for parameter in command.params:
        parameter.callback = parameter.callback or (lambda _context, _parameter, value: well_formed(value))
    for each in getattr(command, "commands", {}).values():
        _with_well_formed_text(each)
    return command


# Typer's own tracebacks can print local variables, tokens among them.
app = typer.Typer(cls=_LazyCommands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def root(ctx: typer.Context, config: ConfigOption = None) -> None:
    """A team of LLM agents behind chat bots."""
    ctx.obj = config
