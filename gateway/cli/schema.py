"""baton schema"""

import typer

from gateway.cli.shared import to_json


def schema() -> None:
    """Print a JSON Schema of agents.yaml, for editors."""
    from gateway.config.json_schema import json_schema

    typer.echo(to_json(json_schema(), indent=2))
