"""What import-linter can't see."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from tests.process.scripts import ask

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
    code = "import sys, gateway.cli.run, gateway.server.app, gateway.server.web.server; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    optional = {"sqlalchemy.dialects.postgresql", "dateutil", "chardet", "slack_bolt", "litellm", "numpy", "h11"}
    assert (optional | {"markdown_it", "uvicorn", "starlette", "fastapi", "prometheus_client"}) & set(loaded) == set()


async def test_a_first_start_and_its_first_turn_leave_no_heavy_module_loaded(baton, telegram, owner, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text("import atexit, sys; atexit.register(lambda: print(*sys.modules))")
    baton.env["PYTHONPATH"] = str(site)
    baton.configure(telegram, owner=owner)
    await baton.start(telegram)
    assert await ask(baton, telegram, telegram.dm(owner), owner, "hi")
    await baton.stop()
    loaded = set(baton.log.splitlines()[-1].split())
    heavy = {"alembic", "sqlalchemy.dialects.postgresql", "apscheduler", "rich", "pygments", "litellm", "numpy", "mcp"}
    assert "sqlalchemy" in loaded and heavy & loaded == set()


def test_dataclasses_that_are_compiled_late_behave_as_any_others():
    code = """if True:
        from dataclasses import FrozenInstanceError, make_dataclass
        from gateway.util import lazy_dataclasses
        lazy_dataclasses.install()
        Point = make_dataclass("Point", ["x"], frozen=True)
        assert Point(1) == Point(1) != Point(2) and len({Point(1), Point(1)}) == 1 and repr(Point(1)) == "Point(x=1)"
        try:
            Point(1).x = 2
        except FrozenInstanceError:
            print("frozen")
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "frozen\n"


def test_aiohttp_loads_certificates_only_where_it_checks_them():
    code = """if True:
        import certifi, os
        os.environ["SSL_CERT_FILE"] = certifi.where()
        from channels.imports import import_aiohttp
        import_aiohttp()
        from aiohttp.connector import _SSL_CONTEXT_UNVERIFIED, _SSL_CONTEXT_VERIFIED
        assert _SSL_CONTEXT_VERIFIED.get_ca_certs() and not _SSL_CONTEXT_UNVERIFIED.get_ca_certs()
    """
    subprocess.run([sys.executable, "-c", code], check=True)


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
