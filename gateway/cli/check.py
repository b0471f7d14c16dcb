"""baton check and baton schema"""

import typer

from gateway.agent.models.catalog import Catalog
from gateway.backends.sandbox.coding_agents import setup
from gateway.cli.shared import ConfigOption, JsonOption, config_of, to_json
from gateway.config.json_schema import json_schema


def check(config_path: ConfigOption = None, as_json: JsonOption = False) -> None:
    config = config_of(config_path)
    catalog = Catalog(config)
    agents = [
        {
            "id": agent.id,
            "model": agent.runs_on,
            "missingKey": catalog.missing_key(agent.model) if agent.models else None,
        }
        for agent in config.agent_by_id.values()
    ]
    warnings = list(config.warnings)
    for coder in (each for each in config.agents.list if each.runtime == "acp"):
        warnings += [f"coding agent {coder.id}: {each.text} {each.fix}" for each in setup.findings(config, coder)]
    channels = [{"name": name, "type": bot.type, "enabled": bot.enabled} for name, bot in config.channels.items()]
    if as_json:
        report = {"config": str(config.path), "agents": agents, "channels": channels, "warnings": warnings}
        return typer.echo(to_json(report))
    typer.echo("\n".join([f"{config.path} is valid.", *warnings]))
    for agent in agents:
        key = f" (add {agent['missingKey']}=... to {config.env_path})" if agent["missingKey"] else ""
        typer.echo(f"agent {agent['id']}: {agent['model']}{key}")
    for channel in channels:
        typer.echo(f"channel {channel['name']}: {'on' if channel['enabled'] else 'off (no token)'}")


def schema() -> None:
    typer.echo(to_json(json_schema()))
