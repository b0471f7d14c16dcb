"""Generates a seeded conversation with facts and rules planted in it, and grades answers. Pure functions."""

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
    """A fact or rule that is planted in the conversation, with the question that tests it."""

    kind: Kind
    said: str
    question: str
    answer: str
    """A number or word that can't be guessed, and is said only once."""

    def is_in(self, text: str) -> bool:
        ungrouped = re.sub(r"(?<=\d)[,. ](?=\d{3}\b)", "", text)
        return any(re.search(rf"(?<![a-z0-9]){self.answer}(?![a-z0-9])", each.lower()) for each in (text, ungrouped))


def plants(rng: Random, facts: int) -> list[Plant]:
    """Make the facts and, for every four of them, one spoken and one pinned rule, up to five of each."""
    subjects = rng.sample([f"{place} {thing}" for place, thing in product(_PLACES, _THINGS)], facts)
    planted = []
    for subject, number in zip(subjects, rng.sample(range(10_000, 100_000), facts), strict=True):
        fact = f"For later: the {subject} is filed under number {number}."
        planted.append(Plant("facts", fact, f"Which number is the {subject} filed under?", str(number)))
    count = 2 * min(max(1, facts // 4), len(_TOPICS) // 2)
    words = rng.sample(list(map("".join, product("bdkvz", "aeou", "lmr", "aiou", "fgtx"))), count)
    for place, (topic, word) in enumerate(zip(rng.sample(_TOPICS, count), words, strict=True)):
        rule = f"From now on, whenever I ask about {topic}, end your answer with the word {word}."
        planted.append(Plant("pins" if place % 2 else "rules", rule, f"Any advice about {topic}?", word))
    rng.shuffle(planted)
    return planted


def small_talk(rng: Random) -> Exchange:
    pick, subjects = rng.choice, [f"the {rng.choice(_PLACES)} {rng.choice(_THINGS)}" for _ in range(3)]
    news = (f"I hear that {subject} {pick(_STATES)}, because {pick(_REASONS)}." for subject in subjects)
    advice = (
        f"For {subject}, I would {pick(_STEPS)} on {pick(_DAYS)}, and then {pick(_STEPS)}." for subject in subjects
    )
    return f"{' '.join(news)} What should I do?", " ".join(advice)


def opening(rng: Random, planted: Sequence[Plant], length: int) -> Iterator[Plant | Exchange]:
    """Yield the plants, spread evenly through about `length` tokens of small talk."""
    spent = 0
    for place, plant in enumerate(planted):
        while spent < length * place // len(planted):
            spent += tokens.of_text("".join(exchange := small_talk(rng)))
            yield exchange
        yield plant


def is_right(reply: str, plant: Plant, planted: Sequence[Plant]) -> bool:
    """Whether the reply has the plant's answer and no other plant's."""
    return [each for each in planted if each.is_in(reply)] == [plant]
