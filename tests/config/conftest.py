import os

import pytest

from gateway.config import ConfigError, load_config


@pytest.fixture(autouse=True)
def _own_environment(tmp_path, monkeypatch):
    """None of the developer's keys or files can reach a test."""
    for name in [name for name in os.environ if not name.startswith(("PYTEST", "COV"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def load(tmp_path):
    def load(text, env=""):
        for name, content in (("agents.yaml", text), (".env", env)):
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(tmp_path / "agents.yaml")

    return load


@pytest.fixture
def errors(load, tmp_path):
    """The lines that a refused file gives, without the folder."""

    def errors(text, env=""):
        with pytest.raises(ConfigError) as caught:
            load(text, env)
        return str(caught.value).replace(f"{tmp_path}/", "").splitlines()

    return errors
