from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import tzlocal


def now() -> datetime:
    return datetime.now(UTC)


def machine_zone() -> ZoneInfo:
    """The machine's time zone, or UTC if it has no name. Jobs store the name."""
    try:
        return ZoneInfo(tzlocal.get_localzone_name() or "UTC")
    except (LookupError, ValueError):
        return ZoneInfo("UTC")
