"""The log, with secrets taken out of messages and tracebacks alike."""

import logging
from collections.abc import Callable


class _RedactingFormatter(logging.Formatter):
    def __init__(self, redact: Callable[[str], str]) -> None:
        super().__init__("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S")
        self._redact = redact

    def format(self, record: logging.LogRecord) -> str:
        return self._redact(super().format(record))


def start_logging(handler: logging.Handler, redact: Callable[[str], str]) -> None:
    handler.setFormatter(_RedactingFormatter(redact))
    # Below WARNING, the SDKs log URLs with tokens in them, and people's messages.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    # It prints a traceback for every error page of a proxy, which the adapter reports in words.
    logging.getLogger("telegram.request").setLevel(logging.CRITICAL)
    for ours in ("gateway", "channels"):
        logging.getLogger(ours).setLevel(logging.INFO)
