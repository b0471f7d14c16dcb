"""The settings that a plug-in's platform declares."""

import json
import subprocess
import sys

import pytest

PLATFORM = """
from pydantic import BaseModel, SecretStr
from channels.platform import Platform, PlatformSettings

class Account(BaseModel):
    name: str
    phrase: SecretStr

class Settings(PlatformSettings):
    api_url: str | None = "https://relay.example.org"
    spares: list[SecretStr] = []
    rooms: dict[str, SecretStr] = {}
    account: Account | None = None

class Relay(Platform):
    settings = Settings

class SelfHosted(Platform):
    class settings(PlatformSettings):
        api_url: str
"""


@pytest.fixture
def loaded(tmp_path):
    """Evaluate an expression about `config` in a new process, since entry points are read only once."""
    (info := tmp_path / "relay-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: relay\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[baton.channels]\nrelay = relay:Relay\nhosted = relay:SelfHosted\n")
    (tmp_path / "relay.py").write_text(PLATFORM)

    def evaluate(channels, expression):
        settings = {"channels": channels, "agents": {"list": [{"id": "main", "model": "openai/gpt-4o"}]}}
        (tmp_path / "agents.yaml").write_text(json.dumps(settings))
        code = f"from gateway.config import load_config; config = load_config(None); print(*{expression})"
        return subprocess.check_output(
            [sys.executable, "-c", code], cwd=tmp_path, text=True, stderr=subprocess.PIPE
        ).split()

    return evaluate


def test_secrets_in_lists_mappings_and_sections_are_redacted(loaded):
    account = {"name": "ada-x7q-0", "phrase": "x7q-secret-3"}
    relay = {"spares": ["x7q-secret-1"], "rooms": {"hall": "x7q-secret-2"}, "account": account}
    assert loaded({"relay": relay}, "sorted(config.secrets)") == ["x7q-secret-1", "x7q-secret-2", "x7q-secret-3"]


def test_a_platforms_own_api_url_is_the_default(loaded):
    channels = {"relay": {}, "empty": {"type": "relay", "apiUrl": ""}, "own": {"type": "relay", "apiUrl": "http://a.b"}}
    urls = loaded(channels, "[each.api_url for each in config.channels.values()]")
    assert urls == ["https://relay.example.org", "https://relay.example.org", "http://a.b"]


@pytest.mark.long
def test_a_platform_can_require_its_api_url(loaded):
    assert loaded({"hosted": {"apiUrl": "http://a.b"}}, "[config.channels['hosted'].api_url]") == ["http://a.b"]
    with pytest.raises(subprocess.CalledProcessError) as failure:
        loaded({"hosted": {}, "empty": {"type": "hosted", "apiUrl": ""}, "relay": {"apiUrl": "a.b"}}, "[]")
    for problem in ("hosted.apiUrl: this setting is required", "empty.apiUrl: this setting is required"):
        assert problem in failure.value.stderr
    assert "relay.apiUrl: this must be a URL" in failure.value.stderr
