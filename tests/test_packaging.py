import os
import plistlib
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from typer.testing import CliRunner

from gateway.cli.app import app
from gateway.cli.service import systemd_unit

ROOT = Path(__file__).parents[1]
AWKWARD = 'my "100%" <$HOME> & co\\'


def test_the_wheel_holds_every_file_of_the_packages(tmp_path):
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    files = (path for package in ("gateway", "channels") for path in (ROOT / package).rglob("*") if path.is_file())
    wanted = {str(path.relative_to(ROOT)) for path in files if "__pycache__" not in path.parts}
    with zipfile.ZipFile(wheel) as archive:
        assert wanted - set(archive.namelist()) == set()
        metadata = archive.read(next(name for name in archive.namelist() if name.endswith("/METADATA"))).decode()
    assert "gateway/engine/runner/chat.md" in wanted
    assert all(f"Provides-Extra: {extra}" in metadata for extra in ("browser", "postgres"))


def test_service_files_keep_an_awkward_path_whole(tmp_path):
    def printed(name, manager):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "agents.yaml").write_text("")
        return CliRunner().invoke(app, ["service", "--format", manager, "-c", str(tmp_path / name / "agents.yaml")])

    program, *arguments = plistlib.loads(printed(AWKWARD, "launchd").stdout_bytes)["ProgramArguments"]
    assert Path(program).is_file() and arguments == ["run", "--config", str(tmp_path / AWKWARD / "agents.yaml")]
    unit = printed(AWKWARD, "systemd").stdout
    assert rf'"run" "--config" "{tmp_path}/my \"100%%\" <$$HOME> & co\\/agents.yaml"' in unit
    assert f'WorkingDirectory={tmp_path}/my "100%%" <$HOME> & co\\/\n' in unit
    refused = printed("two\nlines", "systemd")
    assert (refused.exit_code, refused.stdout) == (1, "") and "Rename it" in refused.stderr


@pytest.mark.skipif(not shutil.which("systemd-analyze") and not os.environ.get("CI"), reason="systemd is not installed")
@pytest.mark.parametrize("name", ["my 100% folder", AWKWARD])
def test_systemd_accepts_the_unit(tmp_path, name):
    (folder := tmp_path / name).mkdir()
    (folder / "baton").touch(0o755)
    (unit := tmp_path / "baton.service").write_text(systemd_unit([str(folder / "baton"), "run"], folder, str(folder)))
    checked = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True, check=False)
    assert checked.returncode == 0 and "baton" not in checked.stderr
