"""The kinds of value that settings take, each with its own check."""

import re
from collections.abc import Callable, Mapping
from importlib.metadata import EntryPoint
from typing import Annotated, ClassVar
from urllib.parse import urlsplit
from zoneinfo import available_timezones

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from gateway.config import plugins
from gateway.config.problems import nearest, quoted, unknown
from gateway.util.clock import is_exact_zone

TERMINAL, WEB, API = "terminal", "web", "api"

TOOL_GROUPS = ("group:fs", "group:web", "group:sessions", "group:memory", "group:runtime", "group:mcp")
TOOL_NAMES = (
    *("read", "write", "edit", "list", "grep", "exec", "process", "web_fetch", "web_search", "browser", "send_file"),
    *("cron", "pin", "handoff", "memory_write", "memory_search", "sessions_spawn", "agent_spawn", "session_manage"),
    *("sessions_send", "sessions_list", "sessions_history", "session_status", "agents_list", "skill", "tool_search"),
    *("message", "pull_request", "mcp_resource"),
)

# Built-in channels, and the words that stand in a channel's place in other kinds of session key.
RESERVED = (TERMINAL, WEB, API, "subagent", "world")


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, hide_input_in_errors=True)

    kept_when_empty: ClassVar[tuple[str, ...]] = ()
    """The fields in which an empty value is kept. Elsewhere it means "not set"."""
    synonyms: ClassVar[Mapping[str, str]] = {}
    """Other programs' names for fields, each with its field."""
    ignored: ClassVar[Mapping[str, str]] = {}
    """Other programs' settings that do nothing here, each with the reason to warn of, if there is one."""
    never_blank: ClassVar[tuple[str, ...]] = ()
    """Fields whose name must be followed by something, if only by `null`."""


def one_of(what: str, choices: tuple[str, ...], synonyms: Mapping[str, str] | None = None) -> BeforeValidator:
    def check(value: object) -> str:
        word = str(value).lower()
        word = (synonyms or {}).get(word, word)
        if word not in choices:
            raise ValueError(unknown(what, str(value), choices))
        return word

    return BeforeValidator(check)


def checked_by(check: Callable[[str], object]) -> AfterValidator:
    """Keep a text as it is written, unless `check` raises ValueError."""

    def validate(text: str) -> str:
        check(text)
        return text

    return AfterValidator(validate)


def plugin_tools() -> dict[str, EntryPoint]:
    return plugins.offered(plugins.TOOLS, TOOL_NAMES)


def _name(value: str) -> str:
    if not re.fullmatch(r"[^\W_][\w-]{0,63}", value):
        raise ValueError("a name is up to 64 letters, digits, '-' and '_', and starts with a letter or a digit")
    return value


def _unreserved(value: str) -> str:
    if value.casefold() in RESERVED:
        raise ValueError(f"'{value}' is built in; choose another name")
    return value


def checked_url(value: str) -> str:
    try:
        parts = urlsplit(value)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"\s", value):
        raise ValueError("this must be a URL such as http://127.0.0.1:8080")
    return value


def _zone(value: str) -> str:
    if is_exact_zone(value):
        return value
    zones = available_timezones()
    close = nearest(value, zones)
    if close and close.casefold() == value.casefold():
        return close
    close = next((zone for zone in sorted(zones) if zone.casefold().endswith(f"/{value.casefold()}")), close)
    advice = f"did you mean '{close}'?" if close else "use a name such as Europe/Berlin"
    raise ValueError(f"unknown time zone {quoted(value)}; {advice}")


def _tool(value: str) -> str:
    is_glob = any(character in value for character in "*?[")
    if re.search(r"[\s,]", value):
        raise ValueError("a tool's name has no spaces or commas; write several as a list, [a, b]")
    if "__" in value and (odd := re.search(r"[^\w*?\[\]!-]", value, re.ASCII)):
        raise ValueError(f"in a connector's tool name, {odd[0]!r} becomes '_'; write it so, or it would match nothing")
    if not (is_glob or "__" in value or value.lower() in TOOL_NAMES + TOOL_GROUPS or value.lower() in plugin_tools()):
        raise ValueError(unknown("tool", value, (*TOOL_NAMES, *plugin_tools(), *TOOL_GROUPS)))
    return value


Name = Annotated[str, AfterValidator(_name)]
KeyName = Annotated[Name, AfterValidator(_unreserved)]
Url = Annotated[str, AfterValidator(checked_url)]
ZoneName = Annotated[str, AfterValidator(_zone)]
ToolPattern = Annotated[str, AfterValidator(_tool)]
