import re
from contextlib import suppress
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import tzlocal


def now() -> datetime:
    return datetime.now(UTC)


def machine_zone() -> ZoneInfo:
    """The machine's time zone, or UTC if it has no name. Jobs store the name."""
    try:
        return ZoneInfo(tzlocal.get_localzone_name() or "UTC")
    except (LookupError, ValueError):
        return ZoneInfo("UTC")


def is_exact_zone(name: str) -> bool:
    """Whether this is a usual zone's name, spelled exactly. Listing the zones would open hundreds of files."""
    with suppress(ZoneInfoNotFoundError, OSError):
        return bool(re.fullmatch(r"UTC|[A-Z][a-z]+(?:[/_][A-Z][a-z]+)+", name) and ZoneInfo(name))
    return False
