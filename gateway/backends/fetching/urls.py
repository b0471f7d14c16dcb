import re

from yarl import URL

from gateway.agent.tool import ToolError
from gateway.util.addresses import literal


def web_url(text: str, base: URL | None = None) -> URL:
    """An http or https URL, with a numeric host in its usual spelling. `base` is the page that redirects to it."""
    text = text.strip()
    if base is None and re.match(r"[\w-]+(\.[\w-]+)+(:\d+)?([/?#]|$)", text):
        text = f"https://{text}"
    try:
        # A redirect's escapes are kept as they are, since a signature may cover them.
        exact = base is not None and re.fullmatch(r"[!-~]+", text) is not None
        url = base.join(URL(text, encoded=exact)) if base else URL(text)
        if url.scheme not in ("http", "https"):
            raise ToolError(f"Refused: {'the redirect' if base else 'that'} is not an http:// or https:// URL.")
        if not url.raw_host or not url.port or not re.fullmatch(r"[\w.:%-]{1,253}", url.raw_host):
            raise ValueError("it needs a host, and a port other than 0")
        url.raw_host.encode("idna")
        address = literal(url.raw_host)
        return url.with_host(str(address)) if address else url
    except ValueError as error:
        raise ToolError(f"{'The redirect' if base else 'That'} is not a valid URL: {str(error)[:100]}.") from None
