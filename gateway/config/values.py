"""The kinds of value that settings take, each with its own check."""

import re
import unicodedata
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, get_args
from urllib.parse import urlsplit
from zoneinfo import available_timezones

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from gateway.config import plugins
from gateway.config.problems import nearest, quoted, unknown

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

Platform = Literal["telegram", "slack", "discord"]
PLATFORMS: tuple[str, ...] = get_args(Platform)
TERMINAL, WEB, API = "terminal", "web", "api"

TOOL_GROUPS = ("group:fs", "group:web", "group:sessions", "group:memory", "group:runtime", "group:mcp")
TOOL_NAMES = (
    *("read", "write", "edit", "list", "grep", "exec", "process", "web_fetch", "web_search", "browser", "send_file"),
    *("cron", "pin", "handoff", "memory_write", "memory_search", "sessions_spawn", "agent_spawn", "session_manage"),
    *("sessions_send", "sessions_list", "sessions_history", "session_status", "agents_list", "skill", "tool_search"),
)

# Built-in channels, and the words that stand in a channel's place in other kinds of session key.
_RESERVED = (TERMINAL, WEB, API, "subagent", "world")


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, hide_input_in_errors=True)

    kept_when_empty: ClassVar[tuple[str, ...]] = ()
    """An empty value means "not set", apart from these fields."""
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


def plugin_tools() -> dict[str, "EntryPoint"]:
    return plugins.offered(plugins.TOOLS, TOOL_NAMES)


def plugin_channels() -> dict[str, "EntryPoint"]:
    return plugins.offered(plugins.CHANNELS, (*PLATFORMS, *_RESERVED, "hook"))


def is_platform(name: str) -> bool:
    """Plug-ins are looked for only when a name is not built in."""
    return name in PLATFORMS or name in plugin_channels()


def checked_platform(value: object, what: str = "type") -> str:
    if not is_platform(str(value).lower()):
        raise ValueError(unknown(what, str(value), (*PLATFORMS, *plugin_channels())))
    return str(value).lower()


def _name(value: str) -> str:
    if not re.fullmatch(r"[^\W_][\w-]{0,63}", value):
        raise ValueError("a name is up to 64 letters, digits, '-' and '_', and starts with a letter or a digit")
    return value


def _unreserved(value: str) -> str:
    if value.casefold() in _RESERVED:
        raise ValueError(f"'{value}' is built in; choose another name")
    return value


def checked_id(value: str) -> str:
    if not value:
        raise ValueError("this is empty, so it could match nothing; give an id or remove it")
    if value == "*":
        raise ValueError("there is no wildcard for ids; use the policy 'open', or leave the field out of a match")
    if mention := re.fullmatch(r"<[@#][!&]?(\w+)(\|.*)?>", value):
        raise ValueError(f"this is a mention; write only the id inside it, {quoted(mention[1])}")
    if value[0] in "@#":
        raise ValueError(f"{quoted(value)} is a name, and an id is needed; /whoami shows ids")
    if re.search(r"[\s,;]", value):
        raise ValueError("an id has no spaces or commas; write several as a list, [a, b]")
    if odd := re.search(r"[^!-~]", value):
        name = unicodedata.name(odd[0], "a control character").lower()
        raise ValueError(f"this holds U+{ord(odd[0]):04X} ({name}), which no id does; type the id again")
    if re.fullmatch(r"(?i)-?\d(\.\d+)?e\+\d+", value):
        raise ValueError("this id was rounded, as spreadsheets do; write all its digits")
    if "://" in value:
        raise ValueError("this is a link, and an id is needed; /whoami shows ids")
    if ":" in value:
        raise ValueError("write the id alone here, with nothing like 'telegram:' before it")
    return value


def _id_or_team(value: str) -> str:
    checked_id(value.removeprefix("team:"))
    return value


def _person(value: str) -> str:
    platform, colon, user = value.partition(":")
    is_word = platform.replace("-", "").replace("_", "").isalpha()
    if not colon or not user.strip() or not (is_word or is_platform(platform.lower())):
        raise ValueError("write this as <platform>:<user id>, such as telegram:111")
    platform = checked_platform(platform, "platform")
    if user.startswith("role:"):
        raise ValueError("a role is valid only in admins, as discord:role:<id>")
    return f"{platform}:{checked_id(user.strip())}"


def _person_or_role(value: str) -> str:
    prefix = "discord:role:"
    return prefix + checked_id(value[len(prefix) :]) if value.lower().startswith(prefix) else _person(value)


def _url(value: str) -> str:
    try:
        parts = urlsplit(value)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"\s", value):
        raise ValueError("this must be a URL such as http://127.0.0.1:8080")
    return value


def _zone(value: str) -> str:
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
Id = Annotated[str, AfterValidator(checked_id)]
IdOrTeam = Annotated[str, AfterValidator(_id_or_team)]
Person = Annotated[str, AfterValidator(_person)]
PersonOrRole = Annotated[str, AfterValidator(_person_or_role)]
Url = Annotated[str, AfterValidator(_url)]
ZoneName = Annotated[str, AfterValidator(_zone)]
ToolPattern = Annotated[str, AfterValidator(_tool)]
