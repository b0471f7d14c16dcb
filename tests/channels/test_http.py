import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

from channels.http import proxy_for

ROOT = Path(__file__).parents[2]
PROXY = "http://proxy.test:3128"
MAKES_A_CLIENT = re.compile(
    r"httpx2?\.((Async)?(Client|HTTPTransport)|create_ssl_context|request|stream|get|post|put|patch|delete|head)"
    r"|aiohttp\.(ClientSession|TCPConnector|request)|ssl\.(SSLContext|create_default_context)"
    r"|urllib\.request\.\w+|http\.client\.HTTPS?Connection|(requests|urllib3)\..+"
)


def client_makers(path):
    """The constructors that a file calls, subclasses or passes to a call, by their full names."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    origins = {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            origins |= {alias.asname or alias.name: prefix + alias.name for alias in node.names}
    used = [part for node in nodes if isinstance(node, ast.Call) for part in (node.func, *node.args)]
    used += [base for node in nodes if isinstance(node, ast.ClassDef) for base in node.bases]
    names = (ast.unparse(node).partition(".") for node in used if isinstance(node, ast.Name | ast.Attribute))
    full_names = {origins.get(first, first) + dot + rest for first, dot, rest in names}
    imported = {origin.partition(".")[0] for origin in origins.values()}
    return {name for name in full_names if name.partition(".")[0] in imported and MAKES_A_CLIENT.fullmatch(name)}


def test_only_one_module_makes_http_clients():
    paths = [path for package in ("channels", "gateway") for path in (ROOT / package).rglob("*.py")]
    suspects = [path for path in paths if re.search(r"import.*\b(ssl|requests)\b|http|urllib", path.read_text())]
    assert [str(path.relative_to(ROOT)) for path in suspects if client_makers(path)] == ["channels/http.py"]


def test_importing_it_loads_no_http_library():
    code = "import sys, channels.http; sys.exit(bool({'aiohttp', 'httpx', 'httpx2'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("variables", "url", "proxy"),
    [
        ({}, "https://chat.test/api/", None),
        ({"HTTPS_PROXY": PROXY, "HTTP_PROXY": "http://other.test"}, "https://chat.test/api/", PROXY),
        ({"http_proxy": PROXY}, "https://chat.test/api/", PROXY),
        ({"HTTPS_PROXY": " "}, "https://chat.test/api/", None),
        ({"HTTPS_PROXY": PROXY, "NO_PROXY": "chat.test"}, "https://chat.test/api/", None),
        ({"HTTPS_PROXY": PROXY}, "http://127.0.0.1:8000/api/", None),
    ],
)
def test_the_proxy_comes_from_the_environment(monkeypatch, variables, url, proxy):
    for name in ("https_proxy", "http_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert proxy_for(url) == proxy
