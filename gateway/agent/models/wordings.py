"""The words in which providers name each kind of failure. Most come from users' reports and other clients' tables."""

import re

from gateway.util.patterns import lazy_pattern


def _any_of(*patterns: str) -> re.Pattern[str]:
    return lazy_pattern("|".join(patterns), re.IGNORECASE)


BAD_CALL = _any_of(
    r"tool_use_failed|output_parse_failed|failed to call a function|tool call validation failed",  # Groq
    r"malformed_(function_call|tool_use|model_output)|unexpected_tool_call",  # Gemini, Bedrock
    r"model produced invalid (sequence|content)",  # Bedrock, Azure
    r"error parsing tool call|failed to parse tool call",  # Ollama, llama.cpp
)
REQUEST_CAP = lazy_pattern(r"\blimit:? (\d{4,9}),(?: used:? \d+,)? requested:? (\d{4,9})", re.IGNORECASE)
"""Groq's and OpenAI's tokens a minute, and the size of the request."""
ABOUT_OUTPUT_RATE = _any_of(r"output tokens per min")
NO_CREDIT = _any_of(
    r"insufficient[_ ](user_|account )?(quota|balance|credit|funds)|exceeded_current_quota",
    r"(credits?|balance|funds)( balance)?[_ ](is |are |has been |have been )?(too low|depleted|exhausted|insufficient)",
    r"out of (credits?|funds|extra usage)|(requires|purchase) more credits|(n[o']t have any|no|not enough) credits",
    r"used all available credits|spend(ing)?[-_ ](limit|cap)|(credit|key) limit exceeded",  # xAI, Gemini, OpenRouter
    r"billing[_ ](hard[_ ]limit|not[_ ]active|error|disabled)|payment[_ ]required|monthly included credits",
    r"specified (workspace )?api usage limits|budget has been exceeded",  # Anthropic, litellm's proxy
    r"arrearage|overdue[- ]?(payment|balance)|余额不足|欠费|额度(不足|已用尽)",  # Alibaba and others in China
)
NOT_ABOUT_CREDIT = _any_of(r"error-code#token-limit|allocated quota exceeded")
"""Alibaba sends `insufficient_quota` for its limit on tokens a minute."""
BAD_KEY = _any_of(
    r"api[-_ ]?key( is)?[_ ](not valid|invalid|expired|not found)",
    r"(invalid|incorrect|wrong)[_ ](x-)?api[-_ ]?(key|token)",
    r"authentication[_ ](error|fail)|invalid authentication|unauthenticated|no auth credentials",
    r"security token included in the request is (invalid|expired)|unable to locate credentials",  # Bedrock
)
SLOW_DOWN = _any_of(
    r"rate[-_ ]?limit|too[_ ]many[_ ]requests|throttl|resource[_ ]exhausted|slow[_ ]down",
    r"(tokens|requests) per (min|hour|day)|please wait before|service tier capacity",  # Bedrock, Mistral
)
SURELY_TOO_LONG = _any_of(r"request_too_large|context_length_exceeded")
TOO_LONG = _any_of(
    r"context[ _]?(length|window|size|limit)|maximum context|n_ctx|max_model_len|max_seq_len",
    r"(prompt|input|conversation)( is)? too (long|large)|reduce the length of the messages",
    r"max(imum)?( allowed)? (prompt|input|model|sequence) (length|tokens)|max_prompt_tokens",
    r"(prompt|input|total) (tokens?|length)( count)?\b.{0,60}\bexceed",  # Copilot, Gemini, OpenAI, Together
    r"prompt exceeds max|more than max tokens allowed|code\W{1,6}1261\b",  # GLM
    r"range of input length",  # Qwen
    r"exceeded model token limit|token limit exceeded|exceed max message tokens",  # Kimi, Doubao
    r"too many (input )?tokens|tokens_limit_reached",  # Cohere, Bedrock, GitHub Models
    r"`inputs` (tokens \+|must have less than)",  # Text Generation Inference
    r"current length is \d+ while limit is",  # Cerebras
    r"payload (size exceeds|too large)|entity too large",
    r"(上下文|输入|提示词|prompt ?)(内容|长度)?(过长|太长|超长|超出|超过|超限)|超过最大长度",
)
DECLINED = _any_of(
    r"content[-_ ](policy|filter|management policy)|requires moderation|was flagged|safety system|usage polic",
    r"data_?inspection_?failed|content exists risk|code\W{1,6}1301\b",  # Alibaba, DeepSeek, GLM
)
# These two stand in for a status, which an error inside a stream may lack.
NOT_FOUND = _any_of(r"model_not_found|not_found_error")
INVALID = _any_of(r"invalid_(request|prompt|argument|parameter)|validationexception|permission_error")
