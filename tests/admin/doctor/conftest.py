import asyncio
import io
import logging
import os

import pytest
from typer.testing import CliRunner

from gateway.cli.app import app


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """A command in this process and an empty folder. Nothing of the developer's own can reach it."""
    for name in list(os.environ):
        if name.endswith(("_KEY", "_TOKEN", "_BASE", "_BASE_URL")) or name == "BATON_CONFIG":
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.root, "handlers", list(logging.root.handlers))

    # Typer takes only input that is known in advance, and a pairing code is not.
    monkeypatch.setattr("typer.testing.make_input_stream", lambda keyboard, _: keyboard or io.BytesIO())

    async def run(*arguments, status=0, typed=None):
        result = await asyncio.to_thread(CliRunner().invoke, app, arguments, input=typed, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run
