from typing import Annotated

import typer

from gateway.admin.doctor.checks import diagnose
from gateway.admin.doctor.runner import TIMEOUT_SECONDS
from gateway.cli.shared import ConfigOption, JsonOption, printable, to_json


def doctor(
    probe: Annotated[
        bool, typer.Option("--probe", help="Listen on the bots to find a second poller, which it interrupts once.")
    ] = False,
    no_models: Annotated[bool, typer.Option("--no-models", help="Call no model, so that nothing is billed.")] = False,
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds for each check.")] = TIMEOUT_SECONDS,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    if not (as_json or no_models):
        typer.echo("Checking. Each model makes one real tool call: two tiny real calls, which are billed.", err=True)
    findings = diagnose(config_path, timeout, probe, billed=not no_models)
    levels = [finding.level for finding in findings]
    if as_json:
        rows = [{"level": each.level, "subject": each.subject, "text": each.text, "fix": each.fix} for each in findings]
        typer.echo(to_json({"ok": "error" not in levels, "findings": rows}))
    else:
        typer.echo(printable("\n".join(map(str, findings))))
        typer.echo(f"\nErrors: {levels.count('error')}. Warnings: {levels.count('warning')}.")
    raise typer.Exit(int("error" in levels))
