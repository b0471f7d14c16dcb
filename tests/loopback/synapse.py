"""A real Synapse, from the environment that `make test-long` installs. It calls no other server."""

import atexit
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import httpx
import pytest

from tests.loopback.process import free_port

PYTHON = Path(sys.prefix, "synapse", "bin", "python")
SERVER_NAME, PASSWORD = "example.test", "not a secret"
_PLENTY = {"per_second": 1000, "burst_count": 1000}


class Synapse:
    def __init__(self):
        self._folder, port = Path(tempfile.mkdtemp(prefix="baton-synapse-")), free_port()
        self.url = f"http://127.0.0.1:{port}"
        listener = {"port": port, "bind_addresses": ["127.0.0.1"], "type": "http", "resources": [{"names": ["client"]}]}
        settings = {
            "server_name": SERVER_NAME,
            "report_stats": False,
            "listeners": [listener],
            "database": {"name": "sqlite3", "args": {"database": ":memory:"}},
            "signing_key": "ed25519 a_test " + "A" * 43,
            "macaroon_secret_key": "test",
            "trusted_key_servers": [],
            "federation_domain_whitelist": [],
            "enable_registration": True,
            "enable_registration_without_verification": True,
            "bcrypt_rounds": 4,
            "presence": {"enabled": False},
            "stats": {"enabled": False},
            "push": {"enabled": False},
            "max_upload_size": "2M",
            "log_config": "log.json",
            **dict.fromkeys(("rc_message", "rc_registration", "rc_room_creation", "rc_joins_per_room"), _PLENTY),
            "rc_login": dict.fromkeys(("address", "account"), _PLENTY),
            "rc_joins": {"local": _PLENTY},
            "rc_invites": dict.fromkeys(("per_room", "per_user", "per_issuer"), _PLENTY),
        }
        (self._folder / "homeserver.yaml").write_text(json.dumps(settings))
        (self._folder / "log.json").write_text(json.dumps({"version": 1, "root": {"level": "ERROR"}}))
        with open(self._folder / "log", "wb") as log:
            command = [PYTHON, "-m", "synapse.app.homeserver", "-c", "homeserver.yaml"]
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log, env={})
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=60)
        atexit.register(self._stop)
        while self._process.poll() is None:
            with suppress(httpx.TransportError):
                self.http.get("/health")
                return
            time.sleep(0.1)
        raise RuntimeError((self._folder / "log").read_text())

    def _stop(self):
        self.http.close()
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)

    def call(self, token, method, path, body=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        response = self.http.request(method, f"/_matrix/client/v3/{path}", json=body, headers=headers)
        assert response.is_success, response.text
        return response.json()

    def register(self, name):
        """A new account's id, token and device."""
        asked = {"username": f"{name.lower()}.{secrets.token_hex(3)}", "password": PASSWORD}
        account = self.call(None, "POST", "register", asked | {"auth": {"type": "m.login.dummy"}})
        user = account["user_id"]
        self.call(account["access_token"], "PUT", f"profile/{user}/displayname", {"displayname": name})
        return account

    def log_in(self, user):
        """Another device of an account."""
        who = {"type": "m.id.user", "user": user}
        return self.call(None, "POST", "login", {"type": "m.login.password", "identifier": who, "password": PASSWORD})


@cache
def synapse():
    """The one that all tests of this process share."""
    if not PYTHON.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Synapse is not installed; `make test-long` installs it")
    return Synapse()
