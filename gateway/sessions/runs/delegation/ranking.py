"""Ranks agents for a task by their results, giving the benefit of the doubt to those with few."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate, takewhile
from statistics import fmean, median
from typing import Literal

Mode = Literal["efficiency", "market"]

TOP_RATING = 5
HALF_LIFE = 150  # tasks of the type, after which a result counts half
SUCCESS_DOUBT = 1.0  # standard errors added to a success rate
TOKEN_DOUBT = 0.7  # taken off the logarithm of mean tokens after one task; shrinks with the root of the count
CHANGE_EVIDENCE = 7.0  # log likelihood ratio from which an agent counts as changed
MIN_CHANGE = 3  # results
MAX_BACKOFF_TASKS = 160  # tasks between two retries of an agent that only fails
FREE_SHARE = 0.1  # a fee of 0 counts as this share of the lowest other fee, so that success still matters


@dataclass(frozen=True)
class Result:
    """One finished task. `age` is how many tasks of its type, by any agent, have finished since."""

    success: bool
    tokens: int
    rating: int | None
    age: int

    @property
    def good(self) -> bool:
        return self.success and (self.rating is None or self.rating > 2)


@dataclass(frozen=True)
class Candidate:
    """An agent to rank. A missing `reputation` comes from its ratings, and a missing `fee` from its tokens."""

    agent_id: str
    results: Sequence[Result]
    reputation: float | None
    fee: float | None
    running: int = 0


@dataclass(frozen=True)
class Ranked:
    agent_id: str
    why: str


class _Tier(IntEnum):
    TRIAL = 0
    PROVEN = 1
    UNKNOWN = 2
    FAILING = 3


def reputation_from(ratings: Iterable[int]) -> float:
    """The mean rating, on the scale of a stated reputation. Two imagined ratings of 4 keep one vote from deciding."""
    return fmean([4, 4, *ratings])


def rank(candidates: Sequence[Candidate], mode: Mode) -> list[Ranked]:
    """Rank the candidates, best first. Ties keep the order given."""
    if mode not in ("efficiency", "market"):
        raise ValueError(f"Unknown selection mode {mode!r}. Use efficiency or market.")
    records = [_Record(candidate, mode) for candidate in candidates]
    rate = _fee_per_token(records)
    prices = _prices(records, rate)
    comparable = rate is not None or all(record.fee is not None for record in records)
    to_beat = max((r.reputation * r.success_rate / prices[r] for r in records), default=0.0)
    best_success_rate = max((record.success_rate for record in records), default=0.0)

    def place(record: _Record) -> tuple[_Tier, float, float]:
        at_best = record.reputation / prices[record]
        if record.success_rate:
            return _Tier.PROVEN, 0, -at_best * record.optimistic_rate()
        # A trial teaches nothing when the stated fee loses even with a perfect record.
        outpriced = comparable and record.fee is not None and record.best_reputation / prices[record] < to_beat
        if record.trial_is_due(best_success_rate) and not outpriced:
            return _Tier.TRIAL, len(record.results), -at_best
        return _Tier.FAILING if record.results else _Tier.UNKNOWN, record.weight + record.running, -at_best

    return [Ranked(record.agent_id, record.why(place(record)[0])) for record in sorted(records, key=place)]


class _Record:
    """What one agent's results say about it today."""

    def __init__(self, candidate: Candidate, mode: Mode) -> None:
        self.agent_id = candidate.agent_id
        self.running = candidate.running
        self.market = mode == "market"
        self.fee = candidate.fee if self.market else None
        self.reputation = self.best_reputation = 1.0
        if self.market and candidate.reputation is not None:
            self.reputation = self.best_reputation = candidate.reputation
        elif self.market:
            self.reputation = reputation_from(r.rating for r in candidate.results if r.rating is not None)
            self.best_reputation = TOP_RATING

        self.results = _since_last_change(sorted(candidate.results, key=lambda result: result.age))
        self.weight = self.success_rate = self.tokens = self.charged_tokens = 0.0
        if not self.results:
            return
        # Relative to the newest result, so that the weights can't all underflow.
        newest = self.results[0].age
        weights = [0.5 ** ((result.age - newest) / HALF_LIFE) for result in self.results]
        self.weight = sum(weights) * max(0.5 ** (newest / HALF_LIFE), 0.001)
        self.success_rate = fmean([result.good for result in self.results], weights)
        self.tokens = fmean([result.tokens for result in self.results], weights)
        if self.success_rate:
            # Failing for free must not make an agent look cheap: a task costs at least half of a successful one.
            success_tokens = fmean([r.tokens * r.good for r in self.results], weights) / self.success_rate
            self.charged_tokens = max(self.tokens, success_tokens / 2, 1)

    def optimistic_rate(self) -> float:
        """An optimistic estimate of the success rate, raised further if the price too is only measured."""
        count, rate = self.weight + self.running, self.success_rate
        margin = SUCCESS_DOUBT**2 / count
        wilson_bound = (rate + margin / 2 + math.sqrt(margin * rate * (1 - rate) + margin**2 / 4)) / (1 + margin)
        return wilson_bound * (math.exp(TOKEN_DOUBT / math.sqrt(count)) if self.fee is None else 1)

    def trial_is_due(self, best_success_rate: float) -> bool:
        """Whether to try an agent with no successes: one task at a time, with a longer wait after each failure."""
        if self.running or not self.results:
            return not self.running
        # Where even the best agent often fails, a failure says less.
        doublings = min(2 + (len(self.results) - 1) * best_success_rate, math.log2(MAX_BACKOFF_TASKS))
        return self.results[0].age >= round(2**doublings)

    def why(self, tier: _Tier) -> str:
        if not self.results:
            facts = "not tried on this yet"
        elif not self.success_rate:
            facts = "failed its last task" if len(self.results) == 1 else f"failed its last {len(self.results)} tasks"
            if tier is _Tier.TRIAL:
                facts += ", due another try"
        else:
            facts = f"{self.success_rate:.0%} success at {self.tokens:,.0f} tokens a task"
        if self.market:
            facts += f", reputation {round(self.reputation, 2):g}"
        return facts if self.fee is None else f"{facts}, fee {self.fee:g}"


def _fee_per_token(records: Sequence[_Record]) -> float | None:
    """The exchange rate between stated fees and tokens, from the agents for which both are known."""
    rates = [record.fee / record.charged_tokens for record in records if record.fee and record.charged_tokens]
    return median(rates) if rates else None


def _prices(records: Sequence[_Record], rate: float | None) -> dict[_Record, float]:
    """Each agent's price for a task, all in one unit and above zero. An unknown price is taken to be typical."""
    stated = {record: record.fee for record in records if record.fee}
    measured = {record: record.charged_tokens for record in records if record.fee is None and record.charged_tokens}
    if rate is None:
        rate = median(stated.values()) / median(measured.values()) if stated and measured else 1.0
    known = stated | {record: tokens * rate for record, tokens in measured.items()}
    going = list(known.values()) or [1.0]
    return {r: known.get(r, min(going) * FREE_SHARE if r.fee == 0 else median(going)) for r in records}


def _since_last_change(results: list[Result]) -> list[Result]:
    """Drop the results, given newest first, from before a clear change in success or cost. Decay alone is too slow."""
    never_started = list(takewhile(lambda result: not result.good and not result.tokens, results))
    if len(never_started) >= MIN_CHANGE:
        return never_started
    while True:
        evidence, kept = max([*_success_changes(results), *_token_changes(results)], default=(0.0, 0))
        if evidence < CHANGE_EVIDENCE:
            return results
        results = results[:kept]


def _success_changes(results: Sequence[Result]) -> Iterable[tuple[float, int]]:
    """For each split, how much better two success rates explain the results than one."""

    def fit(good: int, count: int) -> float:
        bad = count - good
        return good * math.log(good / count) + bad * math.log(bad / count) if good and bad else 0.0

    count = len(results)
    good = [0, *accumulate(int(result.good) for result in results)]
    as_one = fit(good[-1], count)
    for split in range(MIN_CHANGE, count - MIN_CHANGE + 1):
        yield fit(good[split], split) + fit(good[-1] - good[split], count - split) - as_one, split


def _token_changes(results: Sequence[Result]) -> Iterable[tuple[float, int]]:
    """For each split, how much better two means explain the logarithm of a success's tokens than one."""
    places = [place for place, result in enumerate(results) if result.good and result.tokens > 0]
    logs = [math.log(results[place].tokens) for place in places]
    count = len(logs)
    if count < 2 * MIN_CHANGE:
        return
    mean = fmean(logs)
    variance = max(fmean([(log - mean) ** 2 for log in logs]), 0.05)  # small steps in steady figures are no change
    excess = [0.0, *accumulate(log - mean for log in logs)]
    for split in range(MIN_CHANGE, count - MIN_CHANGE + 1):
        yield excess[split] ** 2 * count / (split * (count - split)) / (2 * variance), places[split]
