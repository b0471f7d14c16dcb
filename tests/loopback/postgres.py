"""A private PostgreSQL server on loopback."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

from tests.loopback.process import free_port


def programs():
    """The folder of the server's programs, or None."""
    on_path = shutil.which("pg_ctl")
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), key=lambda path: float(path.parts[-3]))
    return Path(on_path).parent if on_path else installed[-1].parent if installed else None


class Postgres:
    def __init__(self, durable=False):
        self.port = free_port()
        self._url = f"postgresql://baton@127.0.0.1:{self.port}"
        self._options = f"-h 127.0.0.1 -p {self.port} -k '' -c max_connections=200 -c fsync={durable}"

    def __enter__(self):
        self._folder = tempfile.mkdtemp(prefix="baton-postgres-")
        if os.geteuid() == 0:  # it refuses to run as root
            shutil.chown(self._folder, "nobody")
        self._run("initdb", "--username=baton", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        self._control("start")
        return self

    def __exit__(self, *_):
        self._control("stop", "--mode=immediate")
        shutil.rmtree(self._folder)

    def restart(self):
        self._control("restart", "--mode=immediate")

    @contextmanager
    def away(self):
        self._control("stop", "--mode=immediate")
        try:
            yield
        finally:
            self._control("start")

    def _control(self, *arguments):
        self._run("pg_ctl", *arguments, f"--log={self._folder}/log", f"--options={self._options}")

    def _run(self, program, *arguments):
        user = {"user": "nobody", "group": 65534} if os.geteuid() == 0 else {}
        command = [programs() / program, f"--pgdata={self._folder}/data", *arguments]
        subprocess.run(command, check=True, cwd=self._folder, stdout=subprocess.DEVNULL, start_new_session=True, **user)

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        self._execute(f"CREATE DATABASE {name}")
        return f"{self._url}/{name}"

    def drop_database(self, url):
        self._execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def _execute(self, statement):
        import psycopg

        with psycopg.connect(f"{self._url}/postgres", autocommit=True) as connection:
            connection.execute(statement)
