"""The Jinja environment, with its filters for times and amounts."""

import json
from datetime import datetime
from functools import partial

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from gateway.config import LiveConfig
from gateway.store.usage import Spend
from gateway.util.secrets import Redactor


def money(amount: Spend | float | None) -> str:
    if isinstance(amount, Spend):
        if amount.unpriced_calls:
            return "unknown" if amount.unpriced_calls == amount.calls else f"over {money(amount.cost)}"
        return money(amount.cost)
    return "unknown" if amount is None else f"${amount:.4f}" if 0 < amount < 0.1 else f"${amount:,.2f}"


def number(count: int) -> str:
    return f"{count:,}" if count < 10**7 else f"{count / 10**6:,.1f} M"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def share(part: float, whole: float | None) -> float:
    """Return `part` as a percentage of `whole`, at most 100, for drawing a bar."""
    return round(min(100 * part / whole, 100), 2) if whole else 0


def environment(live_config: LiveConfig, redact: Redactor) -> Environment:
    def redacted(value: object) -> object:
        """Redact a value before it is escaped, since escaping would hide a secret that has a `&` in it."""
        return redact(value) if isinstance(value, str) and not isinstance(value, Markup) else value

    def when(moment: datetime) -> str:
        return f"{moment.astimezone(live_config.current.zone):%Y-%m-%d %H:%M:%S}"

    def brief(text: str) -> str:
        text = redact(text)
        return text if len(text) <= 140 else text[:139] + "…"

    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        auto_reload=False,
        undefined=StrictUndefined,
        finalize=redacted,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"money": money, "duration": duration, "share": share, "when": when, "brief": brief}
    templates.filters |= {"number": number, "json": partial(json.dumps, indent=2, ensure_ascii=False)}
    return templates
