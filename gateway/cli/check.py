"""baton check and baton schema"""

import typer

from gateway.cli.shared import ConfigOption, JsonOption, config_of, to_json


def check(config_path: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Load agents.yaml and report every error in it. Connects to nothing."""
    from gateway.agent.models.catalog import Catalog

    config = config_of(config_path)
    catalog = Catalog(config)
    agents = [
        {"id": agent.id, "model": agent.model, "missingKey": catalog.missing_key(agent.model)}
        for agent in config.agent_by_id.values()
    ]
    channels = [{"name": name, "type": bot.type, "enabled": bot.enabled} for name, bot in config.channels.items()]
    if as_json:
        report = {"config": str(config.path), "agents": agents, "channels": channels, "warnings": config.warnings}
        return typer.echo(to_json(report))
    typer.echo("\n".join([f"{config.path} is valid.", *config.warnings]))
    for agent in agents:
        key = f" (add {agent['missingKey']}=... to {config.env_path})" if agent["missingKey"] else ""
        typer.echo(f"agent {agent['id']}: {agent['model']}{key}")
    for channel in channels:
        typer.echo(f"channel {channel['name']}: {'on' if channel['enabled'] else 'off (no token)'}")


def schema() -> None:
    """Print a JSON Schema of agents.yaml, for editors."""
    from gateway.config.json_schema import json_schema

    typer.echo(to_json(json_schema()))
