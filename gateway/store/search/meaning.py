"""What a search knows of its query's meaning. It is worked out first, since a transaction can't wait for a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple


class Match(NamedTuple):
    lead: float
    """By how many standard deviations the passage is nearer to the query than the others are; at least 0."""
    closeness: float
    """0 if it is as near as unrelated text, and 1 if it says the same. Comparable between models."""
    start: int
    """Where its nearest piece starts."""


@dataclass(frozen=True)
class Meaning:
    matches: Mapping[int, Match]
    """The nearest passages by id, the nearest first."""
    is_complete: bool
    """Whether every passage was compared. If not, one that is missing may yet be near."""
