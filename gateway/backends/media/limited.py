"""Runs reader.py in a process with limits, since a small document can keep a parser busy without end."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from gateway.util.text import well_formed

MAX_CHARS = 2_000_000
TIME_LIMIT_SECONDS = 20

_READER = Path(__file__).with_name("reader.py")


def read_limited(content: bytes, seconds: float, job: str, *arguments: object) -> list[dict[str, Any]]:
    """Return the lines that the reader has printed, and then `{"late": True}` if its time ran out. Blocks."""
    command = [sys.executable, "-P", str(_READER), str(int(seconds) + 2), job, json.dumps(arguments)]
    environment = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    try:
        output = subprocess.run(command, input=content, capture_output=True, timeout=seconds, env=environment).stdout
        ending: list[dict[str, Any]] = []
    except subprocess.TimeoutExpired as late:
        output, ending = late.stdout or b"", [{"late": True}]
    whole_lines = output.split(b"\n")[:-1]
    return well_formed([*map(json.loads, whole_lines), *ending])
