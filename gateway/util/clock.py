from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import tzlocal


def now() -> datetime:
    return datetime.now(UTC)


def machine_zone() -> ZoneInfo:
    """By name, since jobs store it. A machine that names none counts as UTC."""
    try:
        return ZoneInfo(tzlocal.get_localzone_name() or "UTC")
    except (LookupError, ValueError):
        return ZoneInfo("UTC")
