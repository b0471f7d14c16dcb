"""Sets up logging, with secrets redacted from messages and tracebacks."""

import json
import logging
import time
from collections.abc import Callable
from contextvars import ContextVar
from datetime import UTC, datetime

current_run: ContextVar[tuple[str, str, str] | None] = ContextVar("current_run", default=None)
"""The run's id, its session's key and its session's id. Where it is not set, pass them as `extra`."""
_IDS = ("run_id", "session_key", "session_id")


class _RedactingFormatter(logging.Formatter):
    def __init__(self, redact: Callable[[str], str]) -> None:
        super().__init__("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S")
        self._redact = redact

    def format(self, record: logging.LogRecord) -> str:
        return self._redact(super().format(record))


class JsonFormatter(_RedactingFormatter):
    def format(self, record: logging.LogRecord) -> str:
        # Never a mix: one run may log about another.
        given = {name: getattr(record, name) for name in _IDS if hasattr(record, name)}
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **(given or dict(zip(_IDS, current_run.get() or (), strict=False))),
            "exception": self.formatException(record.exc_info) if record.exc_info else None,
        }
        # Before escaping, which would hide a secret that holds a quote.
        return json.dumps({name: self._redact(str(value)) for name, value in fields.items() if value is not None})


def outage_in(error: object) -> BaseException | None:
    """The database driver's error inside this one, if it means that the store is unavailable."""
    if not isinstance(error, BaseException):
        return None
    wrapped = (*getattr(error, "exceptions", ()), error.__cause__)
    is_outage = any(
        kind.__name__ in ("OperationalError", "IdleInTransactionSessionTimeout") for kind in type(error).__mro__
    )
    return next(filter(None, map(outage_in, wrapped)), error if is_outage else None)


class _StoreTrouble(logging.Filter):
    """Logs a store outage once a minute. Otherwise every part would log its failure every second."""

    _quiet_until = 0.0
    _damage = ""

    def filter(self, record: logging.LogRecord) -> bool:
        if hasattr(record, "store_damage"):
            self._damage, self._quiet_until = record.getMessage(), 0
        if self._damage and record.levelno >= logging.WARNING:  # whatever fails from now on fails because of that
            record.msg, record.args, record.exc_info = self._damage, None, None
            return self._is_due()
        cause = next(filter(None, map(outage_in, (*(record.exc_info or ()), *(record.args or ())))), None)
        if cause is None:
            return True
        if not self._is_due():
            return False
        record.msg = "The store can't be written (%s). Is the disk full, or the server away? Work goes on once it can."
        record.args, record.exc_info = (str(cause).partition("\n")[0],), None
        return True

    def _is_due(self) -> bool:
        if is_due := time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + 60
        return is_due


def start_logging(handler: logging.Handler, redact: Callable[[str], str], as_json: bool = False) -> None:
    handler.setFormatter(JsonFormatter(redact) if as_json else _RedactingFormatter(redact))
    handler.addFilter(_StoreTrouble())
    # Below WARNING, the SDKs log URLs with tokens in them, and people's messages.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for ours in ("gateway", "channels"):
        logging.getLogger(ours).setLevel(logging.INFO)
