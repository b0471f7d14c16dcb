import ast
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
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
    assert sorted(str(path.relative_to(ROOT)) for path in suspects if client_makers(path)) == [
        "channels/http.py",
        "channels/proxy_aiohttp.py",
    ]


def test_importing_it_loads_no_http_library():
    code = "import sys, channels.http; sys.exit(bool({'aiohttp', 'httpx', 'httpx2'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
