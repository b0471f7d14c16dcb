"""The Jinja environment, with its filters for times, amounts and Markdown."""

import json
from datetime import datetime
from functools import lru_cache, partial

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from channels.render import html
from channels.render.read import read
from channels.sizes import size_in_words
from gateway.config import LiveConfig
from gateway.store.search.excerpts import find_words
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


@lru_cache(maxsize=200)  # an open page is rendered every few seconds
def _as_html(markdown: str) -> Markup:
    return Markup(html.write(read(markdown)))


def _marked(text: str, query: str) -> Markup:
    parts, done = [], 0
    for start, end, _ in find_words(text, query):
        if start >= done:
            parts += [escape(text[done:start]), Markup("<mark>%s</mark>") % text[start:end]]
            done = end
    return Markup().join([*parts, text[done:]])


def environment(live_config: LiveConfig, redact: Redactor) -> Environment:
    def redacted(value: object) -> object:
        """Redact a value before it is escaped, since escaping would hide a secret that has a `&` in it."""
        return redact(value) if isinstance(value, str) and not isinstance(value, Markup) else value

    def when(moment: datetime) -> str:
        return f"{moment.astimezone(live_config.current.zone):%Y-%m-%d %H:%M:%S}"

    def brief(text: str, limit: int = 140) -> str:
        text = redact(text)
        return text if len(text) <= limit else text[: limit - 1] + "…"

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
    templates.filters |= {"size": size_in_words, "markdown": lambda text: _as_html(redact(text))}
    templates.filters["marked"] = lambda text, query: _marked(redact(text), query) if query else text
    return templates
