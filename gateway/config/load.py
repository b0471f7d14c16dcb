"""Finds and loads `agents.yaml`."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import SecretStr, ValidationError
from pydantic_core import ErrorDetails

from channels import proxy
from gateway.config import platforms
from gateway.config.checks import SHARED_WITH_DEFAULTS, agent_sections, find_conflicts, find_warnings
from gateway.config.credentials import secrets_in, with_clean_keys
from gateway.config.document import USER_FILE, instruction_files, parse, read_text
from gateway.config.environment import default_model, read_environment
from gateway.config.mcp_blocks import read_env_files, with_plain_blocks
from gateway.config.problems import ConfigError, Problem, Report
from gateway.config.reader import Data, SettingsReader, bare_type, is_section
from gateway.config.schema import Config, Settings
from gateway.util.secrets import Redactor

APART = Path(".baton/agents.yaml")
"""Where the config is in the home folder, and in a repository that has a .env of its own."""

_WORDING = {
    "missing": "this setting is required",
    "bool_parsing": "must be true or false",
    "int_parsing": "must be a whole number",
    "float_parsing": "must be a number",
}


def load_config(path: Path | None = None) -> Config:
    """Load the file at `path`, or else the one that the lookup finds. ConfigError lists everything wrong with it."""
    path = _find(path)
    env_path = path.with_name(".env")
    as_written, env_problems = read_environment(env_path)
    env = with_clean_keys(as_written)
    report = Report(path)
    try:
        root = parse(path)
    except ConfigError as error:
        raise ConfigError(*env_problems, *error.problems) from None
    reader = SettingsReader(report, env)
    data = reader.section(with_plain_blocks(root, path.parent), Settings, ()) if root else {}
    named_paths = {("state_dir",): path.parent / Settings().state_dir} | reader.named_paths
    _set_defaults(data, path.parent, env)
    read_env_files(data, report)
    _validate(data, report)
    _read_instructions(data, report)
    secrets = secrets_in(data, as_written, {"secret": list(_channel_secrets(data))})
    if env_problems or report.problems:
        redact = Redactor(secrets)
        raise ConfigError(*env_problems, *(replace(each, message=redact(each.message)) for each in report.problems))
    for key, message in (*reader.warnings, *find_warnings(data)):
        report.add(key, message)
    agents = data["agents"]
    at_top = {name: data[name] for name in SHARED_WITH_DEFAULTS if name in data}
    agents["defaults"] = _merged(at_top, agents["defaults"])
    agents["list"] = [_merged(agents["defaults"], agent) for agent in agents["list"]]
    proxy.use_variables(env)
    warnings = tuple(map(str, report.problems))
    return Config(
        **data,
        path=path,
        env_path=env_path,
        env=env,
        secrets=secrets,
        lines=report.lines,
        warnings=warnings,
        named_paths=named_paths,
    )


def _find(path: Path | None) -> Path:
    if named := path or os.environ.get("BATON_CONFIG"):
        path = Path(os.path.expanduser(named)).absolute()
        if not os.path.isfile(path):
            source = "$BATON_CONFIG" if isinstance(named, str) else "--config"
            raise ConfigError(Problem(path, None, f"{source} names this, but there is no such file"))
        return path
    here, home = Path("agents.yaml").absolute(), Path(os.path.expanduser("~")) / APART
    for candidate in (here, APART.absolute(), home):
        if os.path.lexists(candidate) and not os.path.isdir(candidate):
            return candidate
    advice = "create one, or name one with --config or $BATON_CONFIG"
    raise ConfigError(Problem(here, None, f"no such file, and no {home} either; {advice}"))


def _set_defaults(data: Data, folder: Path, env: Mapping[str, str]) -> None:
    """Set the defaults that depend on the folder, the environment or another setting."""
    data.setdefault("state_dir", (folder / Settings().state_dir).resolve())
    for name, channel in data.get("channels", {}).items():
        channel.setdefault("type", name)
    agents = data.setdefault("agents", {})
    agents.setdefault("defaults", {}).setdefault("model", default_model(env))
    agents["list"] = agents.get("list") or [{"id": "main"}]


def _channel_secrets(data: Data) -> Iterator[object]:
    for channel in data.get("channels", {}).values():
        model = platforms.get(channel["type"].lower()).settings
        yield from map(channel.get, model.tokens())
        yield from _secret_strings(model, channel)


def _secret_strings(annotation: Any, value: Any) -> Iterator[object]:
    """Find each value that is declared as a `SecretStr`, through lists, mappings and sections."""
    kind = bare_type(annotation)
    if kind is SecretStr:
        yield value
    elif is_section(kind) and isinstance(value, dict):
        for name, field in kind.model_fields.items():
            yield from _secret_strings(field.annotation, value.get(name))
    elif get_origin(kind) is dict and isinstance(value, dict):
        for item in value.values():
            yield from _secret_strings(get_args(kind)[1], item)
    elif get_origin(kind) in (list, tuple) and isinstance(value, list):
        for item in value:
            yield from _secret_strings(get_args(kind)[0], item)


def _validate(data: Data, report: Report) -> None:
    try:
        Settings.model_validate(data)
    except ValidationError as error:
        for details in error.errors():
            key = tuple(part for part in details["loc"] if part != "[key]")
            if not report.is_faulty(key):
                report.reject(key, _message_of(details, is_written=key in report.lines))
    for key, message in find_conflicts(data):
        if not report.is_faulty(key):
            report.reject(key, message)


def _message_of(details: ErrorDetails, is_written: bool) -> str:
    if details["loc"][-1] == "type" and not is_written:
        return f"a channel that is not named after its platform needs a type ({details['ctx']['error']})"
    message = details["msg"].removeprefix("Value error, ").replace("Input should be", "must be")
    return _WORDING.get(details["type"], message)


def _read_instructions(data: Data, report: Report) -> None:
    """Read each `instructionsFile` into `instructions`. An agent that gives either overrides both defaults."""
    for key, agent in agent_sections(data):
        if paths := agent.get("instructions_file"):
            try:
                texts = {file: read_text(file).strip() for file in instruction_files(filter(None, paths))}
                agent["instructions"] = "\n\n".join(text for file, text in texts.items() if file.name != USER_FILE)
            except ConfigError as error:
                report.add((*key, "instructions_file"), str(error))
        elif "instructions" in agent:
            agent["instructions_file"] = ()
        elif "instructions_file" in agent:
            del agent["instructions_file"]


def _merged(defaults: Data, own: Data) -> Data:
    nested = {name: _merged(defaults.get(name) or {}, value) for name, value in own.items() if isinstance(value, dict)}
    return defaults | own | nested
