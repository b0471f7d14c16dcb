"""Decides which URLs become links."""

import re
from urllib.parse import quote

MAX_URL = 700
"""Even with every character escaped, such a link fits in one message on each platform."""

BARE_URL = re.compile(r"https?://[^\s<>`*|\\\[\]]*[^\s<>`*|\\\[\]_~.,:;!?'\")]")

_WEB_ADDRESS = re.compile(
    r"(?i:https?)://(?:(?:[a-zA-Z0-9][a-zA-Z0-9-]{0,62}\.)+[a-zA-Z][a-zA-Z0-9-]{1,62}|(?:[0-9]{1,3}\.){3}[0-9]{1,3})"
    r"(?::(?P<port>[0-9]{1,5}))?(?:[/?#].*)?"
)


def followable(url: str) -> str | None:
    """The address, quoted to be safe inside `[…](…)`, if every platform takes it as a link's target."""
    url = quote(url, safe="%/:?#@!$&'+,;=")
    match = _WEB_ADDRESS.fullmatch(url) if len(url) <= MAX_URL else None
    return url if match and 0 < int(match["port"] or 80) < 65536 else None
