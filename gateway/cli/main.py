import gc
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

from gateway.cli.shared import ConfigOption
from gateway.util.text import well_formed

COMMANDS = {
    "init": "init:init",
    "run": "run:run",
    "worker": "run:worker",
    "chat": "chat:chat",
    "check": "check:check",
    "doctor": "doctor:doctor",
    "why": "why:why",
    "dashboard": "dashboard:dashboard",
    "token": "token:app",
    "route": "route:route",
    "pair": "access:pair",
    "unpair": "access:unpair",
    "sessions": "sessions:app",
    "handoff": "handoff:handoff",
    "cron": "cron:app",
    "outbox": "outbox:app",
    "usage": "usage:usage",
    "agents": "usage:agents",
    "audit": "audit:audit",
    "eval": "evaluate:app",
    "db": "db:app",
    "backup": "backup:backup",
    "restore": "backup:restore",
    "prune": "prune:prune",
    "erase": "prune:erase",
    "schema": "check:schema",
    "service": "service:service",
}
"""The module in gateway.cli and the function or group of each command. It is imported only when it is used."""


class _LazyCommands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            return None
        module, _, attribute = COMMANDS[cmd_name].partition(":")
        found, holder = getattr(import_module(f"gateway.cli.{module}"), attribute), typer.Typer()
        if isinstance(found, typer.Typer):
            holder.add_typer(found, name=cmd_name)
        else:
            holder.command(cmd_name)(found)
        return _with_well_formed_text(typer.main.get_group(holder).commands[cmd_name])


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


def main() -> None:
    gc.set_threshold(50_000)  # at the usual 700, collecting takes a quarter of the start
    app()
