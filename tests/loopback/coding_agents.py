"""Sets up `coding_agent.py` as an agent, and has the scripted model spawn it."""

import json
import sys
from contextlib import suppress
from pathlib import Path

from tests.process.scripts import call, said

_SCRIPT = Path(__file__).with_name("coding_agent.py")
CODER = {
    "id": "coder",
    "runtime": "acp",
    "command": sys.executable,
    "args": ["-I", str(_SCRIPT)],
    "sandbox": {"readPaths": [sys.prefix, sys.base_prefix, str(_SCRIPT.parent)]},
}


def obey(seen):
    """A message `NAME {arguments}` is that call, and the answer is its result."""
    if seen.results:
        return "NO_REPLY" if "childSessionKey" in seen.results[-1] else seen.results[-1]
    name, _, rest = said(seen).partition(" ")
    return call(name, **json.loads(rest)) if rest.startswith("{") else "Hello."


def use(name, **arguments):
    return f"{name} {json.dumps(arguments)}"


def spawn(*lines, **more):
    return use("sessions_spawn", **{"task": "\n".join(lines), "agentId": "coder", "label": "Work"} | more)


def prompts_in(folder):
    log = folder / "prompts.log"
    return [json.loads(line) for line in log.read_text().split("\n")[:-1]] if log.exists() else []


def is_running(folder):
    """Whether any process works in the folder."""
    for link in Path("/proc").glob("[0-9]*/cwd"):
        with suppress(OSError):
            if link.readlink() == folder:
                return True
    return False
