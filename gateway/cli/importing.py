"""baton import"""

import os
import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from channels.charsets import decode
from gateway.admin.openclaw.finding import default_folder, installations
from gateway.cli.setup.gitignore import keep_out_of_git
from gateway.cli.setup.questions import valid
from gateway.cli.shared import config_option, fail, plain_errors, printable
from gateway.config.credentials import secrets_in
from gateway.config.ids import Person
from gateway.util.secrets import Redactor
from gateway.util.text import well_formed

app = typer.Typer(no_args_is_help=True)


@app.command()
def openclaw(
    path: Annotated[
        Path | None, typer.Argument(help="Its state folder. Default: $OPENCLAW_STATE_DIR, ~/.openclaw.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the report, and write nothing.")] = False,
    owner: Annotated[
        list[str] | None, typer.Option(help="Who you are, if OpenClaw names no owner: PLATFORM:ID, once for each.")
    ] = None,
    config_path: Annotated[Path | None, config_option("$BATON_CONFIG, ./agents.yaml")] = None,
) -> None:
    """Bring over OpenClaw's agents, channels, memory, jobs and conversations. Never overwrites."""
    if path is None and default_folder() not in (found := installations()) and found:
        fail(f"{default_folder()} holds no openclaw.json. Name one of these: {', '.join(map(str, found))}")
    target = Path(config_path or os.environ.get("BATON_CONFIG") or "agents.yaml").expanduser().absolute()
    owners = [valid(Person, each) for each in owner or ()]
    import_openclaw((path or default_folder()).expanduser(), target, owners, dry_run=dry_run)


def import_openclaw(folder: Path, target: Path, owners: Sequence[str], *, dry_run: bool = False) -> None:
    from gateway.admin.openclaw.plan import BadSource, Plan
    from gateway.admin.openclaw.source import Source
    from gateway.admin.openclaw.translate import translate
    from gateway.admin.openclaw.writing import REPORT_FILE, write

    plan, is_repeated = Plan(), target.exists()
    with plain_errors(), ExitStack() as cleanup:
        try:
            source = Source(folder, plan.report, cleanup)
            heading = printable(well_formed(f"From {source.root}"))
            _refuse_another_source(target.parent / ".baton" / REPORT_FILE, heading)
            config = write(plan, translate(source, plan, owners), target, dry_run=dry_run)
        except BadSource as error:
            fail(printable(well_formed(str(error))))
        redact = Redactor(config.secrets | secrets_in(source.own_variables))
        typer.echo(report := printable(redact(well_formed(str(plan.report)))))
        if is_repeated:
            typer.echo(f"\n{target} was there already, so no setting in this report is added to it.")
        if dry_run:
            return typer.echo("\nThis was a dry run, and nothing was written.")
        if not (saved := config.state_dir / REPORT_FILE).exists():
            saved.write_text(f"{heading}\n\n{report}\n", encoding="utf-8")
    where = "" if target == Path("agents.yaml").absolute() else f" --config {shlex.quote(str(target))}"
    typer.echo(f"\nThe settings are in {target}, and the first import's report is in {saved}.")
    keep_out_of_git(config.env_path, config.state_dir)
    typer.echo(
        f"Stop OpenClaw, as both would use the same bots. Then run `baton doctor{where}` and `baton run{where}`."
    )


def _refuse_another_source(first_report: Path, heading: str) -> None:
    """Another installation may be another person's, and its memory would go to the owner of the first."""
    if first_report.is_file() and (first := decode(first_report.read_bytes()).partition("\n")[0].strip()) != heading:
        fail(
            f"This folder holds the import of another installation ({printable(first)}), and their memories would mix. "
            f"Use `--config NEW_FOLDER/agents.yaml`. If it is the same one and has moved, delete {first_report}."
        )
