"""What import-linter can't see."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "gateway"


def test_importing_the_loop_loads_no_sql_and_no_platform():
    code = "import sys, gateway.agent.loop; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    heavy = (
        "sqlalchemy",
        "sqlmodel",
        "sqlite3",
        "gateway.store",
        "channels",
        "telegram",
        "slack",
        "discord",
        "litellm",
    )
    assert [name for name in loaded if name.startswith(heavy)] == []


def test_a_start_loads_nothing_that_only_some_users_need():
    code = "import sys, gateway.cli.main, gateway.server.app, gateway.server.web.server; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    optional = {"sqlalchemy.dialects.postgresql", "dateutil", "chardet", "slack_bolt", "litellm", "numpy"}
    assert (optional | {"uvicorn", "starlette", "fastapi", "prometheus_client"}) & set(loaded) == set()


def test_telegram_loads_no_cryptography_and_leaves_it_to_others():
    code = """if True:
        import sys
        from channels.telegram import Telegram, TelegramSettings
        Telegram("telegram").connect("telegram", TelegramSettings(token="1:a"))
        assert "telegram" in sys.modules and "cryptography" not in sys.modules
        import cryptography
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_modules_that_are_imported_by_name_exist():
    texts = (path.read_text() for path in SOURCE.rglob("*.py"))
    names = {name for text in texts for name in re.findall(r'import_module[(,] ?"(gateway[\w.]+)"', text)}
    assert len(names) > 4 and [name for name in names if find_spec(name) is None] == []
