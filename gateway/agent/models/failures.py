"""Classifies a provider's errors, and words each for a chat."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from gateway.agent.models import wordings
from gateway.agent.models.delays import reset_after, retry_after
from gateway.agent.models.endpoint import Endpoint
from gateway.agent.models.protocol import FailureKind, ModelError
from gateway.util.secrets import Redactor
from gateway.util.text import well_formed

_ECHOED_FIELDS = ("input", "messages", "instructions", "failed_generation", "flagged_input")
_ESCAPED_CHARACTER = re.compile(r"\\{1,4}u([0-9a-fA-F]{4})")
_SENTENCES = [re.compile(rf'"{name}":\s*"((?:[^"\\]|\\.)+)"') for name in ("message", "error", "detail", "raw")]
_RELAYED = "Provider returned error"
"""All that OpenRouter says of a provider's error. The provider's own words are in `raw`."""
_LITELLM_LABELS = re.compile(r"^((litellm\.)?\w+(Error|Exception)\s*[:-]\s*)+")
_DETAIL_LENGTH = 300
_READ_LENGTH = 20_000


class CallFailed(Exception):
    """What a client knows of a failure, before it is sorted and worded."""

    def __init__(self, status: int | None, detail: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.headers = {name.lower(): value for name, value in (headers or {}).items()}


@dataclass(frozen=True)
class _Cause:
    kind: FailureKind
    what: str
    remedy: str = ""
    request_cap: int | None = None


_BAD_CALL = _Cause("bad_call", "wrote a tool call that could not be used", "Try again, or use another model.")
_TOO_LONG = _Cause("overflow", "cannot take a conversation this long", "Send /new to start afresh.")
_NO_CREDIT = _Cause("auth", "is out of credit", "Check the account's billing.")
_SLOW_DOWN = _Cause("rate_limit", "is rate limited")
_DECLINED = _Cause("rejected", "declined to answer", "Try other words, or send /new.")
_NOT_FOUND = _Cause("rejected", "was not found", "Check the model's name and apiBase in agents.yaml.")
_REFUSED = _Cause("rejected", "refused the request", "Check the model's name and params in agents.yaml, or send /new.")


def explain(failure: CallFailed, endpoint: Endpoint, secrets: Iterable[str]) -> ModelError:
    text = _providers_words(failure)
    return _worded(failure, text, _cause(failure.status, text, endpoint), endpoint, secrets)


def explain_input(failure: CallFailed, what: str, endpoint: Endpoint, secrets: Iterable[str]) -> ModelError:
    """Like `explain`, for a call whose input is not a conversation but `what`, such as "the recording"."""
    text = _providers_words(failure)
    cause = _cause(failure.status, text, endpoint)
    if cause.kind in ("overflow", "rejected") and cause != _NOT_FOUND:  # /new would not help
        cause = _Cause("rejected", f"refused {what}")
    return _worded(failure, text, cause, endpoint, secrets)


def _providers_words(failure: CallFailed) -> str:
    """The error with its escapes decoded, and without the conversation's own words, which some servers repeat."""

    def without_echoes(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if name not in _ECHOED_FIELDS}

    text = str(failure)
    with suppress(ValueError, RecursionError):
        text = json.dumps(json.loads(text, object_hook=without_echoes), ensure_ascii=False)
    return well_formed(_ESCAPED_CHARACTER.sub(lambda match: chr(int(match[1], 16)), text[:_READ_LENGTH]))


def _cause(status: int | None, text: str, endpoint: Endpoint) -> _Cause:
    """Classify a failure. Its words count for more than its status, which providers use for several causes."""
    if wordings.BAD_CALL.search(text):
        return _BAD_CALL
    if (cap := wordings.REQUEST_CAP.search(text)) and int(cap[2]) > int(cap[1]):  # no wait would be long enough
        if wordings.ABOUT_OUTPUT_RATE.search(text):
            return replace(_REFUSED, remedy=f"Give it `params: {{max_tokens: {cap[1]}}}` in agents.yaml.")
        return replace(_TOO_LONG, request_cap=int(cap[1]))
    if status == 402 or wordings.NO_CREDIT.search(text):
        return _SLOW_DOWN if wordings.NOT_ABOUT_CREDIT.search(text) else _NO_CREDIT
    if status == 413 or wordings.SURELY_TOO_LONG.search(text):
        return _TOO_LONG
    if status == 429 or (status != 401 and wordings.SLOW_DOWN.search(text)):
        return _SLOW_DOWN
    if wordings.TOO_LONG.search(text):
        return _TOO_LONG
    if status in (None, 400, 403, 422, 451) and wordings.DECLINED.search(text):
        return _DECLINED
    if status in (401, 403) or wordings.BAD_KEY.search(text):
        setting = f"{endpoint.key_variable} in .env" if endpoint.key_variable else "its apiKey or credentials"
        return _Cause("auth", "refused the key", f"Check {setting}.")
    if status == 404 or (status is None and wordings.NOT_FOUND.search(text)):
        return _NOT_FOUND
    if (400 <= status < 500 and status not in (408, 409, 424, 498, 499)) if status else wordings.INVALID.search(text):
        return _REFUSED
    return _Cause("unavailable", "is unavailable", "Check its server." if endpoint.api_base else "")


def _worded(failure: CallFailed, text: str, cause: _Cause, endpoint: Endpoint, secrets: Iterable[str]) -> ModelError:
    detail = _detail(text, secrets)
    advice = f"{endpoint.name} {cause.what}{f' ({detail})' if detail else ''}. {cause.remedy}"
    wait = retry_after(failure.headers, text.replace("\\", ""))
    if wait is None and cause == _SLOW_DOWN:
        wait = reset_after(failure.headers)
    return ModelError(cause.kind, advice.strip(), retry_after=wait, request_cap=cause.request_cap)


def _detail(text: str, secrets: Iterable[str]) -> str:
    """The server's own sentence, without wrappers, tracebacks, error pages or secrets."""
    text = Redactor(secrets)(text)
    for _ in range(2):  # a relay quotes the provider's JSON inside its own
        quoted = (match[1] for pattern in _SENTENCES if (match := pattern.search(text)) and match[1] != _RELAYED)
        text = next(quoted, text).replace('\\"', '"').replace("\\n", " ")
    text = re.split(r"Traceback \(most|<!doctype|<html", text, maxsplit=1, flags=re.IGNORECASE)[0]
    text = re.sub(r"(?<=://)[^/\s]+@|\bsk-[\w*.-]{6,}|(?<=key=)[\w-]+", "[secret]", _LITELLM_LABELS.sub("", text))
    return " ".join(text.split())[:_DETAIL_LENGTH].rstrip(".: ")
