import typer

from gateway.cli import access, chat, check, handoff, outbox, route, run, sessions, usage
from gateway.cli.shared import ConfigOption

# Typer's own tracebacks can print local variables, tokens among them.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def root(ctx: typer.Context, config: ConfigOption = None) -> None:
    """A team of LLM agents behind Telegram, Slack and Discord bots."""
    ctx.obj = config


for command in (
    run.run,
    chat.chat,
    check.check,
    route.route,
    access.pair,
    access.unpair,
    handoff.handoff,
    usage.usage,
    usage.agents,
):
    app.command()(command)
app.add_typer(sessions.app, name="sessions")
app.add_typer(outbox.app, name="outbox")


def main() -> None:
    app()
