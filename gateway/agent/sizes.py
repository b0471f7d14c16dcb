"""How large a context is, and how large it may be. Pure functions."""

from collections.abc import Sequence
from dataclasses import dataclass

from gateway.agent.models import tokens
from gateway.agent.models.catalog import Catalog
from gateway.agent.models.entries import AssistantMessage, Compaction, Entry
from gateway.agent.prompt import latest_header, messages_of
from gateway.config import AgentSettings, CompactionSettings

_MAX_SCALE = 3
_MIN_SAMPLE_TOKENS = 2000
"""The scale is measured against at least this many tokens, or a provider's fixed overhead would skew it."""
_MIN_ROOM_TOKENS = 1000
MEMORY_TOKENS = 2000
"""The most of MEMORY.md that a system prompt holds."""
_NO_LIMIT = 10**9


@dataclass(frozen=True)
class Measure:
    total: int
    header: int
    scale: float
    """The ratio of the provider's token count to our estimate."""


def _estimate(entries: Sequence[Entry]) -> tuple[int, int]:
    header = latest_header(entries)
    fixed = tokens.of_header(header) if header else 0
    return fixed, fixed + sum(map(tokens.of_message, messages_of(entries)))


def measure(entries: Sequence[Entry]) -> Measure:
    """The context's size: the provider's count for the last request, plus an estimate of what has changed since."""
    fixed, estimate = _estimate(entries)
    for place in reversed(range(len(entries))):
        entry = entries[place]
        if isinstance(entry, AssistantMessage) and entry.usage.input_tokens and not entry.usage.estimated:
            reported, then = entry.usage.input_tokens, _estimate(entries[:place])[1]
            scale = min(max(1 + (reported - then) / max(then, _MIN_SAMPLE_TOKENS), 1), _MAX_SCALE)
            return Measure(round(reported + scale * (estimate - then)), round(scale * fixed), scale)
    scale = entries[0].scale if entries and isinstance(entries[0], Compaction) else 1
    return Measure(round(scale * estimate), round(scale * fixed), scale)


def _shrunk(settings: CompactionSettings, name: str, space: int) -> int:
    """A setting's value, capped at a quarter of the space if it is the default, and at half if it was set."""
    return int(min(getattr(settings, name), space // (2 if name in settings.model_fields_set else 4)))


@dataclass(frozen=True)
class Sizes:
    """The compaction settings, in tokens, shrunk to fit a model's window and the current header."""

    settings: CompactionSettings
    window: int | None
    header: int = 0

    @property
    def limit(self) -> int:
        """The size of the largest request that leaves room for an answer."""
        if self.window is None:
            return _NO_LIMIT
        return self.window - min(_shrunk(self.settings, "reserve_tokens", self.window), self.window // 8)

    @property
    def threshold(self) -> int:
        """The size at which compaction starts. A large header raises it, or every turn would compact."""
        wanted = self.settings.smart_zone_tokens
        if self.window:
            wanted = min(wanted, self.window - _shrunk(self.settings, "reserve_tokens", self.window))
        return min(max(wanted, self.header + _MIN_ROOM_TOKENS), self.limit)

    @property
    def room(self) -> int:
        """The tokens that are left for messages."""
        return max(0, self.threshold - self.header)

    @property
    def flush_at(self) -> int:
        return self.threshold - min(self.settings.memory_flush.soft_threshold_tokens, self.room // 4)

    @property
    def keep(self) -> int:
        return _shrunk(self.settings, "keep_recent_tokens", self.room)

    @property
    def summary(self) -> int:
        """The most for a summary, including the text that Baton adds to it."""
        return min(3000, self.room // 4)

    @property
    def page_chars(self) -> int:
        """The most for one tool result: a third of the room."""
        return max(1000, self.room)

    @property
    def whole_chars(self) -> int:
        """The most for a tool result that is needed whole: two thirds of the room."""
        return 2 * self.page_chars

    def extra(self, most: int) -> int:
        """The tokens allowed for an addition to a request, such as memory or recalled text."""
        return min(most, self.threshold // 16)


def usable_context(catalog: Catalog, agent: AgentSettings, chosen_model: str | None) -> int | None:
    """The tokens that a session of this agent can hold before it compacts or overflows."""
    window = catalog.get(chosen_model or agent.model).facts.context_window
    return Sizes(agent.compaction, window).threshold if agent.compaction.enabled else window
