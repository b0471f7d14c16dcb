"""Downloads a URL and extracts its text."""

import asyncio
import logging
import re
import signal
import sys
from asyncio.subprocess import PIPE
from contextlib import suppress

from channels.charsets import decode
from gateway.agent.tool import ToolError
from gateway.backends.fetching import extract
from gateway.backends.fetching.download import body_of, get, status_of
from gateway.backends.fetching.guard import web_url
from gateway.backends.media.pdf import pdf_text
from gateway.backends.resource import Resource
from gateway.config import Config
from gateway.util.shares import Shares

log = logging.getLogger(__name__)

MAX_PARSERS = 4

_ACCEPT = {"Accept": "text/html, text/markdown, application/json, application/pdf, text/*;q=0.9, */*;q=0.5"}
_STARTS_AS_HTML = re.compile(rb"(?i)\s*<(!doctype html|html|head|body)")
_KINDS = {
    "html": r"text/html|application/xhtml\+xml",
    "pdf": r"application/(x-)?pdf",
    "xml": r"(text|application)/(.*\+)?xml",
    "text": r"text/.*|application/((.*\+)?json|(x-)?(ndjson|jsonl|yaml|toml|javascript|sh))",
    "unknown": r"(application|binary)/octet-stream",
}


class Pages(Resource):
    """Reads web pages. All sessions share one instance, and with it the limit on parser processes."""

    def __init__(self, config: Config) -> None:
        self._rule = config.tools.web_fetch.rule
        self._parsers, self._shares = asyncio.Semaphore(MAX_PARSERS), Shares(MAX_PARSERS // 2)

    async def read(self, address: str) -> str:
        async with get(web_url(address), self._rule, _ACCEPT) as response:
            if response.status >= 300:
                raise ToolError(f"The server answered {status_of(response)}.")
            kind = next((kind for kind, types in _KINDS.items() if re.fullmatch(types, response.content_type)), None)
            if kind is None:
                raise _unsupported(response.content_type[:40])
            content = await body_of(response)
        url, charset = str(response.url.with_user(None)), re.sub(r"[^\w:.-]", "", response.charset or "")
        is_html = kind == "html" or (kind == "unknown" and _STARTS_AS_HTML.match(content[:1024]))
        if is_pdf := kind == "pdf" or content.startswith(b"%PDF-"):
            text = await self._pdf(content)
        elif content and is_html:
            text = await self._html(content, url, charset)
        else:
            declared = extract.charset_in(content) if kind == "xml" else None
            text = await asyncio.to_thread(decode, content, charset, declared)
        if "\0" in text[:1024] and not is_pdf:
            raise _unsupported("binary data")
        return f"URL: {url}\n\n{text or '(empty)'}"

    async def _pdf(self, content: bytes) -> str:
        async with self._shares.own(), self._parsers:
            try:
                return await asyncio.to_thread(pdf_text, content)
            except ValueError as error:
                raise ToolError(f"That can't be read: {error}.") from None

    async def _html(self, content: bytes, url: str, charset: str) -> str:
        async with self._shares.own(), self._parsers:
            # -P keeps the current folder, which an agent may write to, off the import path.
            process = await asyncio.create_subprocess_exec(
                sys.executable, "-P", "-m", extract.__name__, url, charset, stdin=PIPE, stdout=PIPE, stderr=PIPE
            )
            try:
                output, errors = await process.communicate(content)
            finally:
                with suppress(ProcessLookupError):
                    process.kill()
                await process.wait()
        if process.returncode == 0:
            return output.decode()
        if process.returncode == extract.UNREADABLE:
            raise ToolError(f"That can't be read: {output.decode()}.")
        if process.returncode == -signal.SIGALRM:
            raise ToolError(f"Finding the text took more than {extract.SECONDS} seconds.")
        log.warning("The parser ended with status %s: %r", process.returncode, errors[-300:])
        raise ToolError("That can't be read: the parser failed on it.")

    @staticmethod
    def settings(config: Config) -> object:
        return config.tools.web_fetch


def _unsupported(what: str) -> ToolError:
    return ToolError(f"That is {what}. Only HTML, PDF, JSON and plain text can be read.")
