import json

import pytest

from gateway.config import load_config


@pytest.fixture(scope="session")
def configured(tmp_path_factory):
    """Loads a file with four bots and five agents. `channel` is added to each bot's settings."""
    path = tmp_path_factory.mktemp("routing") / "agents.yaml"

    def configured(channel=None, **settings):
        types = {"telegram": "telegram", "support": "telegram", "slack": "slack", "discord": "discord"}
        base = {
            "owner": ["telegram:111", "slack:U111", "discord:111"],
            "channels": {name: {"type": type, **(channel or {})} for name, type in types.items()},
            "agents": {"list": [{"id": id} for id in ("main", "a", "b", "c", "d")]},
        }
        path.write_text(json.dumps(base | settings))
        return load_config(path)

    return configured
