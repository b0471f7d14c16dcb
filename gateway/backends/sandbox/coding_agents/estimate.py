"""Estimates the tokens of a coding agent that reports none, from what it is seen to read and write."""

from dataclasses import dataclass

from gateway.backends.sandbox.coding_agents.events import Spent

_OWN_PROMPT_TOKENS = 20_000
"""Its instructions and tools. OpenCode's take 8,000, and Qwen Code's 21,000."""
_MAX_CONTEXT_TOKENS = 200_000
_CHARS_PER_TOKEN = 3


@dataclass
class Estimate:
    """Takes each prompt and each action's result as one model call, which finds the call before it in the cache."""

    context: int = _OWN_PROMPT_TOKENS
    _sent: int = 0
    _input: int = 0
    _cached: int = 0
    _written_chars: int = 0

    def wrote(self, chars: int) -> None:
        self._written_chars += chars
        self.context += chars // _CHARS_PER_TOKEN

    def called(self, new_chars: int) -> None:
        self.context = min(self.context + new_chars // _CHARS_PER_TOKEN, _MAX_CONTEXT_TOKENS)
        self._input += self.context
        self._cached += min(self._sent, self.context)
        self._sent = self.context

    @property
    def spent(self) -> Spent:
        return Spent(self._input, self._written_chars // _CHARS_PER_TOKEN, self._cached, estimated=True)
