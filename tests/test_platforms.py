"""The seam between the gateway and the platforms."""

import re
import subprocess
import sys
from pathlib import Path

from gateway.config import platforms

SOURCE = Path(__file__).parents[1] / "gateway"


def test_the_built_in_platforms_come_through_the_entry_point():
    names = ["telegram", "slack", "discord", "whatsapp", "matrix", "email"]
    assert [each.name for each in platforms.built_in()] == names, "install Baton again"


def test_the_gateway_names_no_platform():
    # "email" is also an everyday word, and a module of Python's.
    words = (r"channels\.email|email:\w" if each.name == "email" else each.name for each in platforms.built_in())
    names = re.compile("|".join(words), re.IGNORECASE)
    files = [
        path for path in SOURCE.rglob("*") if path.is_file() and {"migrations", "__pycache__"}.isdisjoint(path.parts)
    ]
    texts = {(name := str(path.relative_to(SOURCE))): name + path.read_text() for path in files}
    # Redaction knows it as a word that comes before a phone number.
    texts["sessions/context/redaction.py"] = texts["sessions/context/redaction.py"].replace("|fax|whatsapp|", "")
    assert len(texts) > 100 and [name for name, text in texts.items() if names.search(text)] == []


def test_importing_a_platform_loads_no_sdk():
    code = "import sys; from gateway.config import platforms; platforms.built_in(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "channels.slack" in loaded
    sdks = {"telegram", "slack_sdk", "slack_bolt", "discord", "nio", "vodozemac", "imapclient", "aiosmtplib", "lxml"}
    assert {*sdks, "aiohttp", "httpx", "markdown_it"}.isdisjoint(loaded)
