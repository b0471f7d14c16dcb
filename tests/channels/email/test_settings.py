import pytest

from channels.email import Email
from gateway.admin.doctor import connections
from gateway.config import ConfigError, load_config

OWN = {"address": "baton@example.org", "password": "a-secret-word", "imapUrl": "imaps://h", "smtpUrl": "smtp://h:25"}


@pytest.fixture
def load(tmp_path):
    def load(**changes):
        lines = (f"    {name}: {value}" for name, value in (OWN | changes).items() if value is not None)
        (tmp_path / "agents.yaml").write_text("\n".join(["channels:", "  email:", *lines]))
        return load_config(tmp_path / "agents.yaml")

    return load


def test_defaults(load):
    config = load(authservId="none")
    channel = config.channels["email"]
    assert (channel.dm_policy, channel.authserv_id) == ("allowlist", "none") and OWN["password"] in config.secrets
    assert load(dmPolicy="Open").channels["email"].dm_policy == "open"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"address": None}, "address"),
        ({"address": "Baton <baton@example.org>"}, "the address alone"),
        ({"imapUrl": "imap.example.org"}, "imaps://HOST"),
        ({"smtpUrl": "smtps://me:word@h"}, "smtps://HOST"),
        ({"smtpUrl": "smtp://h:99999"}, "Port"),
        ({"apiUrl": "https://h"}, "no API"),
    ],
)
def test_mistakes_are_named(load, changes, words):
    with pytest.raises(ConfigError, match=words):
        load(**changes)


async def test_a_missing_extra_is_named(load, monkeypatch):
    monkeypatch.setattr(Email, "extra_modules", ("not_installed",))
    [finding] = [each async for each in connections.bot("email", load().channels["email"])]
    assert "[email]" in finding.fix
