"""Checks the ids of people and chats. What looks like a mistake is refused, unless it has its platform's shape."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator

from channels.platform import Platform
from gateway.config import platforms
from gateway.config.problems import quoted
from gateway.config.values import checked_by

_ONE_AT_A_TIME = "an id has no spaces or commas; write several as a list, [a, b]"


def _opaque_id(value: str) -> str:
    if not value:
        raise ValueError("this is empty, so it could match nothing; give an id or remove it")
    if value == "*":
        raise ValueError("there is no wildcard for ids; use the policy 'open', or leave the field out of a match")
    if re.search(r"\s", value):
        raise ValueError(_ONE_AT_A_TIME)
    return value


def checked_id(value: str, on: Sequence[Platform], *, is_thread: bool = False) -> str:
    """Check an id that is meant for one of these platforms."""
    _opaque_id(value)
    if is_thread and on and not any(platform.capabilities.threads for platform in on):
        raise ValueError(f"{platforms.titles(on)} has no threads")
    for platform in on:
        is_team = "team_id" in platform.match_fields and value.startswith("team:")  # only some lists take one
        if platform.ids.fits(value, "thread") if is_thread else platform.ids.kinds(value) and not is_team:
            return platform.ids.canonical(value)
    if on and all(platform.ids.hint for platform in on):
        raise ValueError(f"{quoted(value)} could match nothing: {on[0].ids.hint}")
    if mention := re.fullmatch(r"<[@#][!&]?(\w+)(\|.*)?>", value):
        raise ValueError(f"this is a mention; write only the id inside it, {quoted(mention[1])}")
    if value[0] in "@#":
        raise ValueError(f"{quoted(value)} is a name, and an id is needed; /whoami shows ids")
    if re.search(r"[,;]", value):
        raise ValueError(_ONE_AT_A_TIME)
    if odd := re.search(r"[^!-~]", value):
        name = unicodedata.name(odd[0], "a control character").lower()
        raise ValueError(f"this holds U+{ord(odd[0]):04X} ({name}), which no id does; type the id again")
    if re.fullmatch(r"(?i)-?\d(\.\d+)?e\+\d+", value):
        raise ValueError("this id was rounded, as spreadsheets do; write all its digits")
    if "://" in value:
        raise ValueError("this is a link, and an id is needed; /whoami shows ids")
    if ":" in value:
        raise ValueError(f"write the id alone here, with nothing like '{platforms.example()}:' before it")
    return value


def _person(value: str) -> str:
    name, colon, user = value.partition(":")
    is_word = name.replace("-", "").replace("_", "").isalpha()
    if not colon or not user.strip() or not (is_word or name.lower() in platforms.entry_points()):
        raise ValueError(f"write this as <platform>:<user id>, such as {platforms.example()}:111")
    platform = platforms.get(platforms.checked(name, "platform"))
    if user.startswith("role:"):
        forms = " or ".join(f"{each.name}:role:<id>" for each in platforms.having("roles"))
        raise ValueError(f"a role is valid only in admins and members, as {forms}")
    return f"{platform.name}:{checked_id(user.strip(), [platform])}"


def _person_or_role(value: str) -> str:
    role = re.fullmatch(r"(?is)([^:]+):role:(.*)", value)
    if role and "roles" in (platform := platforms.get(role[1].lower())).match_fields:
        return f"{platform.name}:role:{checked_id(role[2], [platform])}"
    return _person(value)


# A field does not know its platform, so `checks.find_conflicts` checks the shape of an `Id` and an `IdOrTeam`.
Id = Annotated[str, AfterValidator(_opaque_id)]
IdOrTeam = Annotated[str, checked_by(lambda id: _opaque_id(id.removeprefix("team:")))]
Person = Annotated[str, AfterValidator(_person)]
PersonOrRole = Annotated[str, AfterValidator(_person_or_role)]
