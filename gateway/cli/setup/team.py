"""The agents that `baton init --team` writes for a repository."""

import json
import os
import re
from pathlib import Path

from gateway.backends.sandbox.mounts import PROGRAMS
from gateway.backends.workspace.git_config import text_of

_PYTEST = "python3 -m pytest"
_DECLARED_TESTS = (
    ("Makefile", r"(?m)^test\s*:(?!=)", "make test"),
    ("package.json", r'"test"\s*:\s*"(?!echo )', "npm test"),
    ("Cargo.toml", r"\[", "cargo test"),
    ("go.mod", r"module", "go test ./..."),
    *((name, r"\bpytest\b", _PYTEST) for name in ("py*.toml", "pytest.ini", "setup.cfg", "tox.ini", "req*.txt")),
    ("manage.py", r"django", "python3 manage.py test"),
    *((name, r"(?m)^(async )?def test|^import pytest", _PYTEST) for name in ("test_*.py", "test*/**/test_*.py")),
    ("test_*.py", r"unittest", "python3 -m unittest"),
    ("tests/test_*.py", r"unittest", "python3 -m unittest discover -s tests"),
)
_NO_SANDBOX_SETTINGS = "# sandbox: {readPaths: [~/.nvm], network: [packages.example.org]}"


def repository_at(folder: Path) -> Path | None:
    """The repository that the folder is in, or is."""
    folder = folder.resolve()
    return next((each for each in (folder, *folder.parents) if os.path.exists(each / ".git")), None)


def as_yaml(repository: Path, config_folder: Path) -> str:
    """The entries of `agents.list`, and the settings that follow them."""
    command = _test_command(repository)
    setting = f"testCommand: {command}" if command else "# testCommand: make test"
    template = Path(__file__).with_name("team.yaml").read_text(encoding="utf-8")
    template = template.replace("{test_command}", f"{setting} # run in the sandbox on each result's commits")
    template = template.replace("{sandbox}", _python_sandbox(repository) or _NO_SANDBOX_SETTINGS)
    return template.replace("{workspace}", json.dumps(os.path.relpath(repository, config_folder.resolve())))


def _test_command(repository: Path) -> str | None:
    for pattern, sign, command in _DECLARED_TESTS:
        if any(re.search(sign, text_of(file) or "") for file in repository.glob(pattern)):
            return command
    return None


def _python_sandbox(repository: Path) -> str:
    """Settings that show commands the repository's virtual environment, which no tree has, and the tree's `src`."""
    lines, env = [], {}
    venvs = (repository / name for name in (".venv", "venv"))
    if venv := next((each for each in venvs if (each / "bin/python").exists()), None):
        # The interpreter's own installation, both as the environment names it and where its links end.
        home = re.search(r"(?m)^home *= *(.+)/bin$", text_of(venv / "pyvenv.cfg") or "")
        folders = [venv, (venv / "bin/python").resolve().parents[1], *([Path(home[1])] if home else [])]
        unseen = (each for each in folders if each.is_dir() and not any(map(each.is_relative_to, PROGRAMS)))
        lines.append(f"  readPaths: {json.dumps([str(each) for each in dict.fromkeys(unseen) if each.parent != each])}")
        env["PATH"] = f"{venv}/bin:/usr/local/bin:/usr/bin:/bin"
    if any(repository.glob("src/*/__init__.py")):
        env["PYTHONPATH"] = "src"
    lines += [f"  env: {json.dumps(env)}"] if env else []
    return "\n".join(["sandbox:", *lines, "  # network: [packages.example.org]"]) if lines else ""
