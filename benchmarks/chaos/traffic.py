"""Who writes what, where. Each message has a number, and every text that it leads to has a tag with that number."""

import re
import time
from dataclasses import dataclass

from tests.loopback.platform import Person, Place, Platform

KINDS = {"plain": 30, "long": 20, "slow": 8, "edit": 20, "child": 10, "job": 8, "doomed": 4}
"""With their weights. A slow answer gets a preview, and the model refuses a doomed message."""
_BURST = 0.3
_TAG = re.compile(r"\b(ask|answer|step|child|result|job|rang|heard)(\d+)\b")
_WORDS = ("harbour", "lantern", "meadow", "copper", "violin", "glacier", "pepper", "saddle", "orchard", "compass")


def tags(text, *names):
    return [int(number) for name, number in _TAG.findall(text) if not names or name in names]


def words(random, count):
    return " ".join(random.choices(_WORDS, k=count))


@dataclass(frozen=True)
class Speaker:
    platform: Platform
    place: Place
    person: Person
    audience: str


@dataclass
class Message:
    number: int
    speaker: Speaker
    kind: str
    sent_at: float
    id: str | None = None

    @property
    def room(self):
        """Where its answer belongs. On Slack, a mention in a channel starts a thread."""
        platform, place = self.speaker.platform.name, self.speaker.place
        starts_thread = platform == "slack" and not place.direct
        return platform, place.chat, place.thread or (self.id if starts_thread else None)

    def __str__(self):
        return f"message {self.number} ({self.kind}, in {self.room})"


class Traffic:
    def __init__(self, random):
        self.messages = []
        self.speakers = []
        self.owner = []
        self._random = random

    async def populate(self, platform, size):
        """`size` groups with a thread each, and twice as many direct chats, one of them the owner's."""
        for index in range(1 if "other people" in platform.lacks else 2 * size):
            person = platform.person(f"Person{len(self.speakers)}")
            audience = f"{platform.name}:{person.id}"
            self.speakers.append(Speaker(platform, platform.dm(person), person, audience if index else "owner"))
            self.owner += [] if index else [audience]
        for _ in range(0 if "groups" in platform.lacks else size):
            group = platform.group()
            people = [platform.person(f"Person{len(self.speakers) + index}") for index in range(3)]
            thread = await platform.thread(group, people[1], "A thread")
            for place, person in zip((group, thread, thread), people, strict=True):
                self.speakers.append(Speaker(platform, place, person, f"{platform.name}:{group.chat}"))

    def openers(self):
        """Discord gives a bot no way to find a first direct message that it missed, so those come before any fault."""
        return [(each, "plain") for each in self.speakers if each.platform.name == "discord" and each.place.direct]

    def plan(self):
        """Speakers take turns, which keeps each below the rate limits, and some write twice in a row."""
        random = self._random
        while True:
            for speaker in random.sample(self.speakers, len(self.speakers)):
                for kind in random.choices(list(KINDS), list(KINDS.values()), k=1 + (random.random() < _BURST)):
                    yield speaker, kind

    async def send(self, speaker, kind):
        self.messages.append(message := Message(len(self.messages), speaker, kind, time.monotonic()))
        text = f"ask{message.number} {words(self._random, 260 if kind == 'long' else 4)}"
        message.id = await speaker.platform.say(speaker.place, speaker.person, text, mention=not speaker.place.direct)
