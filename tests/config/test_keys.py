"""Keys that were pasted with something extra."""

import json

import pytest

from gateway.config import load_config
from gateway.util.secrets import Redactor

KEY = "sk-4f9Qz7Lm2Xw8Rt5Y"
PASTED = [f"{KEY}\u200b", f"\ufeff{KEY}", f" {KEY}\u00a0", f"\u202a{KEY}\u202c\r\n", f"{KEY}\ufe0f \u2060"]
PASTED += [KEY[:9] + extra + KEY[9:] for extra in (" ", "\n  ", "\u200b", "\u00ad")]


def loaded(folder, key):
    (folder / "agents.yaml").write_text(json.dumps({"models": {"own": {"model": "openai/m", "apiKey": key}}}))
    return load_config(folder / "agents.yaml")


@pytest.mark.parametrize("pasted", PASTED)
@pytest.mark.parametrize("source", ["alias", ".env", "process"])
def test_a_pasted_key_is_cleaned_and_stays_secret(tmp_path, monkeypatch, source, pasted):
    monkeypatch.delenv("GROQ_API_KEY", raising=False)
    if source == ".env":
        (tmp_path / ".env").write_text(f'GROQ_API_KEY="{pasted}"\n')
    elif source == "process":
        monkeypatch.setenv("GROQ_API_KEY", pasted)
    config = loaded(tmp_path, pasted if source == "alias" else "")
    assert (config.models["own"].api_key if source == "alias" else config.env["GROQ_API_KEY"]) == KEY
    assert KEY[-6:] not in Redactor(config.secrets)(f"{KEY} {pasted}")


@pytest.mark.parametrize("value", [f"Bearer {KEY}", "open sesame", "-----BEGIN KEY-----\nMHc=\n-----END KEY-----"])
def test_spaces_that_belong_to_a_secret_stay(tmp_path, monkeypatch, value):
    monkeypatch.setenv("SERVICE_API_KEY", value)
    config = loaded(tmp_path, value)
    assert config.models["own"].api_key == config.env["SERVICE_API_KEY"] == value
