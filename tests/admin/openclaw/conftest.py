import os

import pytest
from typer.testing import CliRunner

from gateway.cli.app import app
from gateway.config import load_config
from tests.loopback.openclaw import OpenClaw


class Move(OpenClaw):
    """An OpenClaw folder, and what importing it gives."""

    def run(self, *options, status=0):
        self.target = self.folder.with_name("baton") / "agents.yaml"
        result = CliRunner().invoke(
            app, ["import", "openclaw", "-c", str(self.target), *options], catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        self.report = result.output
        return load_config(self.target) if status == 0 and self.target.exists() else None

    def imported(self, **config):
        self.configure(**config)
        return self.run()

    def says(self, *words):
        return any(all(word in line for word in words) for line in self.report.splitlines())


@pytest.fixture
def old(tmp_path, monkeypatch):
    for name in os.environ:
        if name.endswith(("_KEY", "_TOKEN")) or name.startswith("OPENCLAW_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    move = Move(tmp_path / ".openclaw")
    yield move
    move.close()


@pytest.fixture(params=["files", "sqlite"])
def either(old, request):
    old.newer = request.param == "sqlite"
    return old
