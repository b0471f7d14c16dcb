"""Asks a model for a level of thinking, in the fields that its profile gives."""

from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from gateway.agent.models.entries import Thinking
from gateway.agent.models.profiles import Json, Profile
from gateway.agent.models.prompt import Prompt

_MIN_BUDGET_TOKENS = 1024
_REPLACED = ("thinking", "reasoning_effort", "enable_thinking")
_REFUSED_WITH_THINKING = ("temperature", "top_p", "top_k")
_LEVEL_OF_EFFORT = {"none": "off", "disable": "off", "minimal": "low"}


def level_of(chosen: str | None, params: Mapping[str, Any], profile: Profile) -> str | None:
    """The level to ask for. Where none is chosen, it may be an alias's `reasoning_effort`."""
    if chosen or not profile.effort_is_level or "thinking" in params:
        return chosen
    effort = params.get("reasoning_effort")
    return _LEVEL_OF_EFFORT.get(effort, effort) if isinstance(effort, str) else None


def with_level(params: Json, level: str | None, profile: Profile, prompt: Prompt) -> Json:
    """Add a level's fields to an alias's params, in place of those that it has for thinking."""
    if level:
        params = {name: value for name, value in params.items() if name not in _REPLACED}
        fields = next(iter(profile.thinking.get(level, ())), {})
        if budget := _budget(fields):  # it has to leave room for the answer
            budget = min(budget, (prompt.max_output_tokens or 2 * budget) // 2)
            fields = (
                {"thinking": fields["thinking"] | {"budget_tokens": budget}} if budget >= _MIN_BUDGET_TOKENS else {}
            )
        if _budget(fields) or "output_config" in fields:
            params = {name: value for name, value in params.items() if name not in _REFUSED_WITH_THINKING}
        for name, value in fields.items():
            params[name] = params[name] | value if isinstance(params.get(name), dict) else value
    if _budget(params) and _is_in_turn_without_thinking(prompt):
        return {name: value for name, value in params.items() if name != "thinking"}
    return params


def _budget(fields: Json) -> int:
    thinking = fields.get("thinking")
    return (isinstance(thinking, dict) and thinking.get("budget_tokens")) or 0


def _is_in_turn_without_thinking(prompt: Prompt) -> bool:
    """Whether tool results are due to a turn that began with no thinking. With a budget, that is refused."""
    replies = (turn for turn in reversed(prompt.turns) if turn.role == "assistant")
    calling = list(takewhile(lambda turn: any(part.type == "call" for part in turn.parts), replies))
    return bool(calling) and not (isinstance(first := calling[-1].parts[0], Thinking) and first.provider_fields)
