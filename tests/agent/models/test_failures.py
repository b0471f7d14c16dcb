"""Providers' wordings, as their users report them or other clients list them."""

import json
import time
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from gateway.agent.models.delays import retry_after
from gateway.agent.models.endpoint import resolve
from gateway.agent.models.failures import CallFailed, explain
from gateway.config import load_config

QUOTA = "You exceeded your current quota, please check your plan and billing details."
CAP = "Request too large for model `m` on tokens per minute (TPM): Limit 8000, Requested 9100, please reduce it."

WORDINGS = {
    "cannot take a conversation this long": [
        (400, "<400> InternalError.Algo.InvalidParameter: Range of input length should be [1, 258048]"),
        (400, "prompt token count of 135355 exceeds the limit of 128000"),
        (400, "Prompt exceeds max length"),
        (400, {"code": "1261", "message": "Prompt 超长"}),
        (400, "上下文过长"),
        (400, json.dumps({"message": "上下文过长"})),
        (400, "prompt too long; exceeded max context length by 100 tokens"),
        (500, "Context size has been exceeded."),
        (400, "Your request exceeded model token limit: 262144 (requested: 291351)"),
        (400, "Input is too long for requested model."),
        (400, "Input length 131393 exceeds the maximum allowed input length of 131040 tokens."),
        (400, "Input tokens exceed the configured limit of 272000 tokens."),
        (400, "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575)."),
        (400, "This model's maximum prompt length is 131072 but the request contains 537812 tokens."),
        (400, "invalid params, context window exceeds limit (2013)"),
        (400, "too many tokens: total number of tokens in the prompt cannot exceed 4081"),
        (400, "Current length is 9000 while limit is 8192"),
        (422, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096."),
        (400, "Total tokens of image and text exceed max message tokens"),
        (None, {"code": "context_length_exceeded", "message": "Please adjust your input."}),
        (413, ""),
        (413, {"code": "rate_limit_exceeded", "message": CAP}),
        (429, CAP),
    ],
    "is rate limited": [
        (429, {"status": "RESOURCE_EXHAUSTED", "message": QUOTA}),
        (429, {"code": "insufficient_quota", "message": f"{QUOTA} See help.aliyun.com/error-code#token-limit"}),
        (429, "Rate limit reached on tokens per minute (TPM): Limit 6000, Used 5034, Requested 1443."),
        (429, "Rate limit exceeded: free-models-per-day. Add 10 credits to unlock 1000 free model requests per day"),
        (429, "This would exceed 30,000 input tokens per minute. Reduce the prompt length."),
        (400, "ThrottlingException: Too many tokens, please wait before trying again."),
        (None, {"type": "rate_limit_error", "message": "Later."}),
        (403, "Rate limit exceeded"),
    ],
    "is out of credit": [
        (403, "Your team has either used all available credits or reached its monthly spending limit."),
        (403, "Your newly created team doesn't have any credits yet."),
        (None, {"code": "insufficient_quota", "message": QUOTA}),
        (429, {"type": "insufficient_quota", "message": QUOTA}),
        (429, "Insufficient balance or no resource package. Please recharge."),
        (429, {"status": "RESOURCE_EXHAUSTED", "message": "Your prepayment credits are depleted."}),
        (429, {"type": "exceeded_current_quota_error", "message": "Your account is suspended."}),
        (429, "余额不足或无可用资源包,请充值。"),
        (400, "Your credit balance is too low to access the Anthropic API."),
        (400, "You have reached your specified API usage limits."),
        (400, {"code": "Arrearage", "message": "Access denied, please make sure your account is in good standing."}),
        (402, "Prompt tokens limit exceeded: 30000 > 12000. The context length is paid for."),
        (403, "Key limit exceeded (total limit)."),
    ],
    "refused the key": [
        (400, "API key not valid. Please pass a valid API key."),
        (400, "API key expired. Please renew the API key."),
        (400, "Incorrect API key provided: xa***bc."),
        (None, {"type": "authentication_error", "message": "invalid x-api-key"}),
        (403, "The security token included in the request is invalid."),
        (401, ""),
    ],
    "wrote a tool call that could not be used": [
        (400, {"code": "tool_use_failed", "message": "No.", "failed_generation": "your credit balance is too low"}),
        (None, "MALFORMED_FUNCTION_CALL"),
        (500, "error parsing tool call: raw='{', err=unexpected end of JSON input"),
        (424, "Model produced invalid sequence as part of ToolUse."),
    ],
    "declined to answer": [(403, 'This model requires moderation. Your input was flagged for "violence".')],
    "was not found": [(404, "model: claude-sonet-4-5"), (None, {"code": "model_not_found", "message": "No."})],
    "refused the request": [
        (400, "Invalid 'user': string too long. Expected a string with maximum length 64."),
        (422, {"msg": "Extra inputs are not permitted", "input": [{"content": "what is a context window?"}]}),
        (None, {"type": "invalid_request_error", "message": "Unknown parameter."}),
        (413, "Request too large on output tokens per minute (OTPM): Limit 1000, Requested 2048"),
    ],
    "is unavailable": [
        (None, {"type": "overloaded_error", "message": "Overloaded"}),
        (504, "context deadline exceeded"),
        (498, "Flex tier capacity exceeded"),
        (529, ""),
    ],
}


@pytest.fixture(scope="module")
def explained(tmp_path_factory):
    path = tmp_path_factory.mktemp("failures") / "agents.yaml"
    path.write_text("{}")
    endpoint = resolve("openai/m", load_config(path))

    def explained(status, error, headers=None):
        body = json.dumps({"error": error if isinstance(error, dict) else {"message": error}})
        return explain(CallFailed(status, body, headers), endpoint, ["hunter2hunter2"])

    return explained


@pytest.mark.parametrize(
    ("words", "status", "error"), [(words, *case) for words, cases in WORDINGS.items() for case in cases]
)
def test_each_wording_is_named_for_its_cause(explained, words, status, error):
    assert str(explained(status, error)).startswith(f"openai/m {words}")


def test_only_a_limit_that_one_request_passes_is_a_cap(explained):
    assert explained(413, CAP).request_cap == 8000
    assert explained(429, "Limit 6000, Used 5034, Requested 1443.").request_cap is None


def test_a_relays_error_shows_the_providers_own_words_without_secrets(explained):
    raw = json.dumps({"error": {"message": "No such key: hunter2hunter2"}})
    error = explained(400, {"message": "Provider returned error", "metadata": {"raw": raw}})
    assert "(No such key: [secret])" in str(error)


@pytest.mark.parametrize(
    ("error", "seconds"),
    [
        ("Please try again in 14.77s. Need more tokens?", 14.77),
        ("Please try again in 820ms.", 0.82),
        ("Please try again in 1h2m3.5s.", 3723.5),
        ("Please retry after 6 seconds.", 6),
        ("Try again in 2 minutes and 5 seconds", 125),
        ("Try again in 500 milliseconds", 0.5),
        ("Please wait 60 seconds before retrying.", 60),
        ("Your quota will reset after 2h.", 7200),
        ("请 3 秒后重试", 3),
        ({"message": QUOTA, "details": [{"@type": "google.rpc.RetryInfo", "retryDelay": "26s"}]}, 26),
        ({"message": "Please retry in 20.04s.", "details": [{"retryDelay": "20s"}]}, 20.04),
        (json.dumps({"details": [{"retryDelay": "26s"}]}, indent=2), 26),
        ({"message": "Slow down.", "metadata": {"retry_after_seconds": 9}}, 9),
        ({"message": "Slow down.", "retry_after": 2.5}, 2.5),
        ("Try again in a while, or after 3 more messages.", None),
        ("Try again in 3 different ways.", None),
    ],
)
def test_a_delay_in_the_body(explained, error, seconds):
    assert explained(429, error).retry_after == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "2"}, 2),
        ({"retry-after": "2", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        *(({"retry-after": value}, None) for value in ("soon", "-1", "nan", "inf", "")),
    ],
)
def test_forms_of_retry_after(headers, seconds):
    assert retry_after(headers) == seconds


def test_a_delay_until_a_moment_or_until_an_allowance_is_back(explained):
    soon = datetime.now(UTC) + timedelta(minutes=6)
    full = {"x-ratelimit-remaining-requests": "14", "x-ratelimit-reset-requests": "23h"}
    for headers in (
        {"Retry-After": format_datetime(soon, usegmt=True)},
        {"x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "6m0s"},
        {"anthropic-ratelimit-tokens-remaining": "0", "anthropic-ratelimit-tokens-reset": soon.isoformat()},
        {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(int(time.time() + 360) * 1000)},
    ):
        assert explained(429, "", full | headers).retry_after == pytest.approx(360, abs=30)
    assert explained(429, "", full).retry_after is None
