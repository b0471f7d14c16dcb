"""Web search through Brave or SearXNG."""

import asyncio
import html
import re

from pydantic import BaseModel, ValidationError
from yarl import URL

from gateway.agent.tool import ToolError
from gateway.backends.fetching.download import body_of, get, status_of
from gateway.backends.fetching.guard import web_url
from gateway.config.services import WebSearch
from gateway.util.addresses import ANYWHERE

MAX_RESULTS = 8
MAX_TEXT_CHARS = 500

_BRAVE = "https://api.search.brave.com"
_ADVICE = {
    ("brave", 401): "Check tools.webSearch.apiKey.",
    ("brave", 403): "Check tools.webSearch.apiKey.",
    ("brave", 422): "Either tools.webSearch.apiKey is wrong or the query is too long.",
    ("brave", 429): "The plan's rate or quota is used up.",
    ("searxng", 403): "Add json to search.formats in its settings.yml.",
    ("searxng", 429): "Its limiter is holding these requests back.",
}


class _Hit(BaseModel):
    url: str | None = None
    title: str | None = None
    description: str | None = None
    content: str | None = None


class _Hits(BaseModel):
    results: list[_Hit]
    unresponsive_engines: list[object] = []


class _BraveAnswer(BaseModel):
    web: _Hits | None = None
    """Left out when nothing was found."""


async def search(settings: WebSearch, query: str) -> list[str]:
    """Search, and return each result's title, URL and description."""
    headers = {"Accept": "application/json"}
    if is_brave := settings.provider == "brave":
        url = _endpoint(settings.url or _BRAVE, "/res/v1/web/search").update_query(q=query, count=MAX_RESULTS)
        headers["X-Subscription-Token"] = settings.api_key or ""
    else:
        url = _endpoint(settings.url or "", "/search").update_query(q=query, format="json")
    # A redirect would take the key, and the exemption from the address rule, to another server.
    async with get(url, ANYWHERE, headers, redirects=0) as response:
        if response.status != 200:
            advice = _ADVICE.get((settings.provider or "", response.status), "")
            raise ToolError(f"The search server answered {status_of(response)}. {advice}".strip())
        body = await body_of(response)
    found = await asyncio.to_thread(_hits, body, is_brave)
    if not found.results and found.unresponsive_engines:
        raise ToolError("Nothing was found, and some of SearXNG's engines did not answer. Try again later.")
    return [_described(hit, is_brave) for hit in [hit for hit in found.results if hit.url][:MAX_RESULTS]]


def _endpoint(server: str, path: str) -> URL:
    url = web_url(server)
    return url.with_path(url.path.rstrip("/").removesuffix(path) + path, keep_query=True)


def _hits(body: bytes, is_brave: bool) -> _Hits:
    try:
        if is_brave:
            return _BraveAnswer.model_validate_json(body).web or _Hits(results=[])
        return _Hits.model_validate_json(body)
    except ValidationError:
        raise ToolError("The search server's answer is not a list of results. Check tools.webSearch.") from None


def _described(hit: _Hit, is_html: bool) -> str:
    def line(text: str | None) -> str:
        text = text or ""
        text = html.unescape(re.sub(r"</?strong>", "", text)) if is_html else text
        return " ".join(text.split())[:MAX_TEXT_CHARS]

    return "\n".join(filter(None, (line(hit.title), hit.url, line(hit.description or hit.content))))
