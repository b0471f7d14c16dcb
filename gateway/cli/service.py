import os
import plistlib
import re
import shutil
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from gateway.cli.shared import ConfigOption, config_of, fail

_STOP_SECONDS = 15
Manager = Literal["systemd", "launchd"]


def service(
    config_path: ConfigOption = None,
    manager: Annotated[Manager | None, typer.Option("--format", help="Default: this machine's.")] = None,
) -> None:
    config = config_of(config_path)
    program = shutil.which("baton", path=Path(sys.executable).parent) or shutil.which("baton")
    if program is None:
        fail("The `baton` program is neither beside this Python nor on the PATH.")
    command = [os.path.abspath(program), "run", "--config", str(config.path)]
    # A service's own PATH lacks npx, uvx and the like.
    path = os.pathsep.join(dict.fromkeys(filter(os.path.isabs, os.get_exec_path())))
    if odd := next((text for text in (*command, path) if re.search("[\0-\x1f\x7f\ud800-\udfff]", text)), None):
        fail(f"{odd!r} holds a character that a service file can't. Rename it.")
    if (manager or ("launchd" if sys.platform == "darwin" else "systemd")) == "launchd":
        typer.echo(launchd_file(command, config.path.parent, path), nl=False)
        file = "~/Library/LaunchAgents/baton.gateway.plist"
        start = f"launchctl bootstrap gui/$(id -u) {file}"
    else:
        typer.echo(systemd_unit(command, config.path.parent, path), nl=False)
        file = "~/.config/systemd/user/baton.service"
        start = "systemctl --user enable --now baton; loginctl enable-linger"
    typer.echo(f"Save this as {file}, then run: {start}", err=True)
    typer.echo(f"A service doesn't see this shell's variables, so every key must be in {config.env_path}.", err=True)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def systemd_unit(command: list[str], folder: Path, path: str) -> str:
    if re.search(r"""["'\\$*?\[]""", command[0]):  # systemd takes these in an argument, but not in the program
        command = ["/bin/sh", "-c", 'exec "$0" "$@"', *command]
    return f"""\
[Unit]
Description=Baton gateway
StartLimitIntervalSec=0

[Service]
ExecStart={" ".join(_quoted(word).replace("$", "$$") for word in command)}
WorkingDirectory={str(folder).replace("%", "%%")}/
Environment={_quoted(f"PATH={path}")}
Restart=on-failure
RestartSec=5
# Only the gateway gets SIGTERM, so that its commands can finish.
KillMode=mixed
TimeoutStopSec={_STOP_SECONDS}
# Don't add RestrictNamespaces, SystemCallFilter or ProtectKernel*: they break bubblewrap, the shell's sandbox.

[Install]
WantedBy=default.target
"""


def launchd_file(command: list[str], folder: Path, path: str) -> str:
    job = {
        "Label": "baton.gateway",
        "ProgramArguments": command,
        "WorkingDirectory": str(folder),
        "EnvironmentVariables": {"PATH": path},
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ExitTimeOut": _STOP_SECONDS,
        "StandardErrorPath": str(Path.home() / "Library" / "Logs" / "baton.log"),
    }
    return plistlib.dumps(job, sort_keys=False).decode()
