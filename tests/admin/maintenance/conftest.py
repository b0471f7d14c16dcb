import asyncio
import subprocess
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from gateway.cli.app import app
from gateway.sessions.delivery import rate_limiter
from gateway.store import locks


@pytest.fixture(autouse=True)
def short_rate_windows(monkeypatch):
    """A reply a second for each chat would be most of these tests' time. Their platforms enforce no rates."""
    window = rate_limiter._Window
    monkeypatch.setattr(rate_limiter, "_Window", lambda rate: window(replace(rate, seconds=rate.seconds / 50)))


@pytest.fixture
def cli(tmp_path):
    """A command in this process, in a thread so that the gateway and the platforms go on."""

    async def run(*arguments, status=0, answer=None, folder=tmp_path):
        words = [*map(str, arguments), "--config", str(folder / "agents.yaml")]
        result = await asyncio.to_thread(CliRunner().invoke, app, words, input=answer, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


@pytest.fixture
def holders(tmp_path, gateway):
    """The files of the state that hold these bytes."""

    def search(words):
        files = [path for path in (tmp_path / ".baton").rglob("*") if path.is_file()]
        if gateway.database:  # its tables and indexes, but not its catalogue or write-ahead log
            gateway.query("checkpoint")
            where = "current_setting('data_directory') || '/' || pg_relation_filepath(oid)"
            files += [
                path for (path,) in gateway.query(f"select {where} from pg_class where oid > 16383 and relfilenode > 0")
            ]
        # Closing one of SQLite's files in this process would drop the gateway's locks on it.
        found = subprocess.run(["grep", "-laF", "--", words, *files], capture_output=True, text=True, check=False)
        return found.stdout.split()

    return search


@pytest.fixture
def as_running(tmp_path):
    """Hold the locks that `baton run` does."""
    held = [take(tmp_path / ".baton") for take in (locks.take_gateway_lock, locks.take_worker_lock)]

    def release():
        for lock in held:
            lock.release()

    yield release
    release()
