"""A seeded conversation, the facts and rules that are planted in it, and the marking of answers. Pure functions."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from random import Random
from typing import Literal

from gateway.agent.models import tokens

Kind = Literal["facts", "rules", "pins"]
KINDS: tuple[Kind, ...] = ("facts", "rules", "pins")
Exchange = tuple[str, str]

# Small talk has the same places and things, so that search has near misses to pass over.
_PLACES = ("Lisbon", "Oslo", "Nairobi", "Quito", "Hanoi", "Perth", "Tunis", "Riga", "Osaka", "Denver")
_THINGS = ("survey", "lease", "invoice", "permit", "audit", "shipment", "tender", "warranty", "inspection", "grant")
_TOPICS = ("weather", "lunch", "parking", "holidays", "printers", "music", "coffee", "trains", "plants", "chairs")
_STATES = ("is a week late", "needs a second look", "came back with remarks", "is nearly done", "has not been started")
_REASONS = ("the office moved", "two pages were missing", "prices have changed", "the form is new", "somebody was ill")
_STEPS = ("call them", "write a short note", "compare it with last year's", "ask for a new date", "check the totals")
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday")
MAX_FACTS = len(_PLACES) * len(_THINGS)


@dataclass(frozen=True)
class Plant:
    kind: Kind
    said: str
    question: str
    answer: str
    """It can't be guessed, and is said only once."""

    @property
    def exchange(self) -> Exchange:
        return self.said, "Understood."

    def is_in(self, text: str) -> bool:
        ungrouped = re.sub(r"(?<=\d)[,. ](?=\d{3}\b)", "", text)
        return any(re.search(rf"(?<![a-z0-9]){self.answer}(?![a-z0-9])", each.lower()) for each in (text, ungrouped))


def plants(chance: Random, facts: int) -> list[Plant]:
    """The facts and, for every four of them, a rule that is only said and one that is pinned; five of each at most."""
    subjects = chance.sample([f"{place} {thing}" for place, thing in product(_PLACES, _THINGS)], facts)
    planted = [
        Plant(
            "facts",
            f"For later: the {subject} is filed under number {number}.",
            f"Which number is the {subject} filed under?",
            str(number),
        )
        for subject, number in zip(subjects, chance.sample(range(10_000, 100_000), facts), strict=True)
    ]
    count = 2 * min(max(1, facts // 4), len(_TOPICS) // 2)
    words = chance.sample(list(map("".join, product("bdkvz", "aeou", "lmr", "aiou", "fgtx"))), count)
    for place, (topic, word) in enumerate(zip(chance.sample(_TOPICS, count), words, strict=True)):
        rule = f"From now on, whenever I ask about {topic}, end your answer with the word {word}."
        planted.append(Plant("pins" if place % 2 else "rules", rule, f"Any advice about {topic}?", word))
    chance.shuffle(planted)
    return planted


def small_talk(chance: Random) -> Exchange:
    pick, subjects = chance.choice, [f"the {chance.choice(_PLACES)} {chance.choice(_THINGS)}" for _ in range(3)]
    news = (f"I hear that {subject} {pick(_STATES)}, because {pick(_REASONS)}." for subject in subjects)
    advice = (
        f"For {subject}, I would {pick(_STEPS)} on {pick(_DAYS)}, and then {pick(_STEPS)}." for subject in subjects
    )
    return f"{' '.join(news)} What should I do?", " ".join(advice)


def opening(chance: Random, planted: Sequence[Plant], length: int) -> Iterator[Plant | Exchange]:
    """The plants, spread evenly through about `length` tokens of small talk."""
    spent = 0
    for place, plant in enumerate(planted):
        while spent < length * place // len(planted):
            spent += tokens.of_text("".join(exchange := small_talk(chance)))
            yield exchange
        yield plant


def is_right(reply: str, plant: Plant, planted: Sequence[Plant]) -> bool:
    """A reply that lists several answers has not answered."""
    return [each for each in planted if each.is_in(reply)] == [plant]
