"""A program that prints the main text of the HTML on its input: `extract URL CHARSET`.

A parser can spend minutes on a small hostile document, and a thread could not be stopped.
"""

import re
import signal
import sys
from contextlib import suppress
from urllib.parse import urljoin

from channels.charsets import decode
from gateway.util.text import well_formed

SECONDS = 30
UNREADABLE = 3
"""The exit status when the output is a reason, not the text."""
_DECLARED = re.compile(rb"""(?i)<(?:meta\s[^<>]*?charset|\?xml\s[^<>]*?encoding)\s*=\s*["']?\s*([\w:.-]+)""")


def charset_in(markup: bytes) -> str | None:
    """The charset that an HTML or XML document declares."""
    declared = _DECLARED.search(re.sub(rb"(?s)<!--.*?-->", b"", markup[:8192]))
    # A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    return declared and re.sub(r"(?i)utf-?(16|32).*", "utf-8", declared[1].decode())


def markdown_of(html: str, url: str) -> str:
    import trafilatura

    # The parser takes a fragment for something other than a page.
    tree = trafilatura.load_html(html if re.search(r"(?i)<html", html) else f"<html><body>{html}</body></html>")
    if tree is None:
        raise ValueError("it is not HTML")
    title = " ".join((tree.findtext(".//title") or "").split())
    with suppress(ValueError):
        url = urljoin(url, tree.xpath("string(//base/@href)"))
    for link in tree.iterfind(".//a[@href]"):
        with suppress(ValueError):
            link.set("href", urljoin(url, link.attrib.pop("href").strip()))
    text = trafilatura.extract(tree, url=url, output_format="markdown", include_links=True)
    if not text:
        raise ValueError("the page has no text. If it needs JavaScript, use the browser")
    return text if title in text.partition("\n")[0] else f"Title: {title}\n\n{text}"


def main(url: str, charset: str) -> int:
    signal.alarm(SECONDS)  # Ends this process even if the gateway has died.
    content = sys.stdin.buffer.read()
    try:
        text, status = markdown_of(decode(content, charset, charset_in(content)), url), 0
    except ValueError as error:
        text, status = str(error), UNREADABLE
    sys.stdout.buffer.write(well_formed(text).encode())
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
