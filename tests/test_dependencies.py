"""pyproject.toml declares the packages that the code imports, and no others."""

import ast
import re
import sys
import tomllib
from functools import cache
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
REQUIRED = PYPROJECT["project"]["dependencies"]
OPTIONAL = [line for extra in PYPROJECT["project"]["optional-dependencies"].values() for line in extra]
DEVELOPMENT = [line for group in PYPROJECT["dependency-groups"].values() for line in group]
NEVER_IMPORTED = {"tzdata"}  # zoneinfo reads it where the system has no time zones
OURS = {"benchmarks", "channels", "docs", "gateway", "tests", "lattice_chat"}  # the last is a plug-in among the tests

distributions = cache(packages_distributions)


def names(requirements):
    return {re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", line)[0]).lower() for line in requirements}


def imported(*folders):
    """The distributions that these folders import, by a statement or through `import_module`."""
    modules = set()
    for text in (path.read_text() for folder in folders for path in (ROOT / folder).rglob("*.py")):
        modules.update(re.findall(r'import_module[(,] ?"(\w+)', text))
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module)
    foreign = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - OURS
    declared, found = names(REQUIRED + OPTIONAL), set()
    for module in foreign:  # many distributions may share one namespace
        providers = names(distributions().get(module, [module]))
        found |= providers & declared or providers
    return found


@pytest.mark.long
def test_the_source_imports_exactly_what_is_declared():
    assert imported("channels", "gateway") == names(REQUIRED + OPTIONAL) - NEVER_IMPORTED


@pytest.mark.long
def test_tests_and_benchmarks_import_only_what_is_declared():
    assert imported("tests", "benchmarks") <= names(REQUIRED + OPTIONAL + DEVELOPMENT)
