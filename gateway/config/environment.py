"""Variables from the process and from `.env`, and the model that their keys imply."""

import os
import re
from collections.abc import Mapping
from io import StringIO
from pathlib import Path

from dotenv.parser import parse_stream
from dotenv.variables import parse_variables

from gateway.config.document import MAX_BYTES, read_text
from gateway.config.problems import ConfigError, Problem
from gateway.util.text import well_formed

DEFAULT_MODELS = {
    "ANTHROPIC_API_KEY": "anthropic/claude-sonnet-5",
    "OPENAI_API_KEY": "openai/gpt-5.4",
    "GEMINI_API_KEY": "gemini/gemini-flash-latest",
    "OPENROUTER_API_KEY": "openrouter/anthropic/claude-sonnet-5",
    "MISTRAL_API_KEY": "mistral/mistral-large-latest",
    "GROQ_API_KEY": "groq/openai/gpt-oss-120b",
    "XAI_API_KEY": "xai/grok-4.3",
}
"""The model of an agent that names none: the first whose key is set, or else the first."""

# python-dotenv takes almost anything for a name, such as PowerShell's `$env:NAME`.
_NAME = re.compile(r"[\w.-]+")


def default_model(env: Mapping[str, str]) -> str:
    keyed = [model for variable, model in DEFAULT_MODELS.items() if env.get(variable, "").strip()]
    return (keyed or list(DEFAULT_MODELS.values()))[0]


def read_environment(path: Path) -> tuple[dict[str, str], list[Problem]]:
    env = well_formed(dict(os.environ))
    problems = []
    try:
        # A folder of this name is somebody's virtual environment.
        text = read_text(path) if os.path.exists(path) and not os.path.isdir(path) else ""
    except ConfigError as error:
        return env, error.problems
    for line in parse_stream(StringIO(text)):
        blank_lines = line.original.string.removesuffix(line.original.string.lstrip()).count("\n")
        number = line.original.line + blank_lines
        if line.error or (line.key and (line.value is None or not _NAME.fullmatch(line.key))):
            problems.append(Problem(path, number, "write this line as NAME=value"))
        elif line.key and not os.environ.get(line.key):
            parts = [atom.resolve(env) for atom in parse_variables(line.value or "")]
            if sum(map(len, parts)) > MAX_BYTES:
                problems.append(Problem(path, number, "with its variables filled in, this is over the limit of 1 MB"))
                break
            # A key pasted above the template's own empty line still counts.
            env[line.key] = "".join(parts) or env.get(line.key, "")
    return env, problems
