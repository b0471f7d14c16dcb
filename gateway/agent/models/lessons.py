"""Learns from a refusal how a server wants to be asked. No table can know every local server and relay."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gateway.agent.models.call import Call
from gateway.agent.models.endpoint import Endpoint
from gateway.agent.models.failures import CallFailed
from gateway.agent.models.profiles import Json, Profile

_UNWANTED = r"unsupported|not support|unknown|unrecogni[sz]ed|not permitted|not allowed|extra.(field|input|forbidden)"
_CHANGES: list[tuple[list[str], Json]] = [
    (["max_completion_tokens"], {"limit_field": "max_completion_tokens"}),
    (["(must|should) alternate|successive user|Unexpected role .user. after"], {"alternates": True}),
    (["reasoning_content", _UNWANTED], {"reasoning_content": "never"}),
    (["reasoning_content"], {"reasoning_content": "always"}),
    (["stream_options|include_usage", _UNWANTED], {"stream_options": False}),
    ([r"encrypted.content|\binclude\b", _UNWANTED], {"encrypts_reasoning": False}),
    (["tool.call.id", "length of 9"], {"call_id": "[A-Za-z0-9]{9}"}),
]
"""The change to a profile that a refusal with all of these patterns asks for."""
_EARLIER_THINKING = (
    r"signature|different conversation|encrypted.content|thinking.{0,30} blocks?\b|cannot be `thinking`"
    r"|reasoning_details|'rs_|required 'reasoning' item|input\[\d+\]\.id"
)
_LEVEL = r"reasoning|thinking|output_config|effort"
_BAD_LEVEL = rf"{_UNWANTED}|invalid.value|mandatory|cannot be disabled|must be one of|only works in|Input should be"
_READ_CHARS = 4000


@dataclass(frozen=True)
class Lesson:
    profile: Profile
    drops_thinking: bool = False


def lessons_of(failure: CallFailed, lesson: Lesson, call: Call, endpoint: Endpoint) -> Iterator[Lesson]:
    """The changes that a refusal suggests, the likeliest first."""
    if failure.status not in (None, 400, 404, 422, 500):  # some servers crash on what their template refuses
        return
    words, profile = str(failure)[:_READ_CHARS], lesson.profile

    def says(*patterns: str) -> bool:
        return all(re.search(pattern, words, re.IGNORECASE) for pattern in patterns)

    if says("v1/responses") and profile.api == "chat" and not (endpoint.api or endpoint.has_own_server):
        yield replace(lesson, profile=replace(profile, api="responses"))
    for patterns, changes in _CHANGES:
        if says(*patterns):
            yield replace(lesson, profile=replace(profile, **changes))
    if endpoint.params.get("drop_params"):
        named = [
            name for name in endpoint.params if call.body.get(name) is not None and says(rf"\b{re.escape(name)}\b")
        ]
        yield replace(lesson, profile=replace(profile, refused_params=(*profile.refused_params, *named)))
    if says(_EARLIER_THINKING):
        yield replace(lesson, drops_thinking=True)
    if call.level and says(_LEVEL, _BAD_LEVEL):
        others = {call.level: profile.thinking.get(call.level, ())[1:]}
        yield replace(lesson, profile=replace(profile, thinking={**profile.thinking, **others}))
