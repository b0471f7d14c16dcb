"""The last release, built from the repository's history."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

RELEASE = "a0cc98b84fb8dc39c76cde4c7a12897894a0cf98"


@pytest.fixture(scope="session")
def release_source(tmp_path_factory):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this clone lacks the commit {RELEASE}")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder


@pytest.fixture(scope="session")
def release(release_source, tmp_path_factory):
    """A folder for PYTHONPATH. The release runs on today's versions of its dependencies."""
    site = tmp_path_factory.mktemp("site")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-build-isolation", "--no-deps"]
    subprocess.run([*pip, "--target", site, release_source], check=True)
    return site
