"""Classifies a provider's errors, and words each for a chat."""

import math
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from gateway.agent.models.endpoint import Endpoint
from gateway.agent.models.protocol import FailureKind, ModelError
from gateway.util.secrets import Redactor
from gateway.util.text import well_formed

_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) (is )?too long|maximum prompt length|request_too_large"
    r"|input token count.*exceeds|reduce the length of the messages|maximum model length|exceeded model token limit",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(r"insufficient[_ ](quota|balance|credits)|credit balance is too low", re.IGNORECASE)
_BAD_KEY = re.compile(r"api key not valid|api_key_invalid|invalid[_ ]api[_ ]key|incorrect api key", re.IGNORECASE)
_QUOTED_MESSAGE = re.compile(r'"message":\s*"((?:[^"\\]|\\.)+)"')
_LITELLM_LABELS = re.compile(r"^((litellm\.)?\w+(Error|Exception)\s*[:-]\s*)+")
_DETAIL_LENGTH = 300


class CallFailed(Exception):
    """What a client knows of a failure, before it is sorted and worded."""

    def __init__(self, status: int | None, detail: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.headers = {name.lower(): value for name, value in (headers or {}).items()}


def explain(failure: CallFailed, endpoint: Endpoint, secrets: Iterable[str]) -> ModelError:
    return _worded(failure, endpoint, secrets, *_sort(failure.status, str(failure), endpoint))


def explain_transcription(failure: CallFailed, endpoint: Endpoint, secrets: Iterable[str]) -> ModelError:
    kind, what, remedy = _sort(failure.status, str(failure), endpoint)
    if kind in ("overflow", "rejected") and failure.status != 404:  # /new would not help
        kind, what, remedy = "rejected", "refused the recording", ""
    return _worded(failure, endpoint, secrets, kind, what, remedy)


def _worded(
    failure: CallFailed, endpoint: Endpoint, secrets: Iterable[str], kind: FailureKind, what: str, remedy: str
) -> ModelError:
    detail = _detail(str(failure), secrets)
    advice = f"{endpoint.name} {what}{f' ({detail})' if detail else ''}. {remedy}"
    return ModelError(kind, advice.strip(), retry_after=retry_after(failure.headers))


def _sort(status: int | None, detail: str, endpoint: Endpoint) -> tuple[FailureKind, str, str]:
    if status == 413 or (status != 429 and _OVERFLOW.search(detail)) or "request_too_large" in detail:
        return "overflow", "cannot take a conversation this long", "Send /new to start afresh."
    if status == 402 or _NO_CREDIT.search(detail):
        return "auth", "is out of credit", "Check the account's billing."
    if status in (401, 403) or _BAD_KEY.search(detail):
        setting = f"{endpoint.key_variable} in .env" if endpoint.key_variable else "its apiKey or credentials"
        return "auth", "refused the key", f"Check {setting}."
    if status == 429:
        return "rate_limit", "is rate limited", ""
    if status == 404:
        return "rejected", "was not found", "Check the model's name and apiBase in agents.yaml."
    if status and 400 <= status < 500 and status not in (408, 409):
        return "rejected", "refused the request", "Check the model's name and params in agents.yaml, or send /new."
    return "unavailable", "is unavailable", "Check its server." if endpoint.api_base else ""


def _detail(text: str, secrets: Iterable[str]) -> str:
    """The server's own sentence, without wrappers, tracebacks, error pages or secrets."""
    text = Redactor(secrets)(well_formed(text))
    if quoted := _QUOTED_MESSAGE.search(text):
        text = quoted[1].replace('\\"', '"').replace("\\n", " ")
    text = re.split(r"Traceback \(most|<!doctype|<html", text, maxsplit=1, flags=re.IGNORECASE)[0]
    text = re.sub(r"(?<=://)[^/\s]+@|\bsk-[\w*.-]{6,}|(?<=key=)[\w-]+", "[secret]", _LITELLM_LABELS.sub("", text))
    return " ".join(text.split())[:_DETAIL_LENGTH].rstrip(".: ")


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The wait that a server asks for, in seconds."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            seconds = float(headers.get(name, "")) / per_second
        except ValueError:
            continue
        if math.isfinite(seconds) and seconds >= 0:
            return seconds
    try:
        when = parsedate_to_datetime(headers.get("retry-after", ""))
    except (ValueError, OverflowError):
        return None
    return max(0.0, (when.replace(tzinfo=when.tzinfo or UTC) - datetime.now(UTC)).total_seconds())
