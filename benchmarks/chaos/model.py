"""The model's script. It goes by the request alone, so whatever the gateway forgets or repeats shows in its answers."""

import asyncio
import re
from collections import Counter

from benchmarks.chaos.traffic import tags, words
from tests.loopback.model import Call, Fail, Say

TOOLS = ["edit", "sessions_spawn", "cron", "memory_write"]
_DATA = re.compile(r"<data\b.*?</data>", re.DOTALL)
_ENDING = "The request above"
_FAILURES = [Fail(429, retry_after=1), Fail(500), Fail(503)]


def open_requests(seen):
    """The numbers of the messages since the last answer or failure, without those that are only quoted."""
    text = ""
    for message in seen.messages:
        if message.role == "user":
            text += f"\n{_DATA.sub('', message.text)}"
        elif message.role == "assistant" and not message.calls:
            text = ""
    return tags(text.rpartition(_ENDING)[2], "ask")


class Script:
    def __init__(self, messages, workspace, random, reached):
        self.counts = Counter()
        self.mixed = []  # evidence of each request that held words of two audiences
        self.started = set()  # messages whose child or job began
        self.run_of = {}  # message -> the first of those that it was last asked with
        self._messages, self._workspace, self._random, self._reached = messages, workspace, random, reached

    async def __call__(self, seen):
        random, text = self._random, seen.text
        audiences = {self._messages[number].speaker.audience: number for number in tags(text)}
        if len(audiences) > 1:
            self.mixed.append(f"one request held {' and '.join(str(self._messages[n]) for n in audiences.values())}")
        answer = self._answer(seen, text)
        await asyncio.sleep(random.uniform(0, 0.2))
        luck = random.random()
        if luck < 0.04:
            self.counts["model 429s and 5xx"] += 1
            return random.choice(_FAILURES)
        if luck < 0.08 and isinstance(answer, Say):
            self.counts["cut streams"] += 1
            answer.chunk_size, answer.cut_after = 4, 1
        return answer

    def _answer(self, seen, text):
        if seen.tools == ["memory_write"]:
            note = Call("memory_write", {"text": self._gossip(text)})
            return Say("NO_REPLY") if seen.results else Say(calls=[note])
        if not seen.tools:
            self.counts["summaries"] += 1
            return Say(" ".join([self._gossip(text), *(f"step{n}" for n in sorted(set(tags(text, "step")))[-20:])]))
        if numbers := open_requests(seen):
            return self._answer_people([self._messages[number] for number in numbers], seen, text)
        for order, outcome in (("child", "result"), ("job", "rang")):
            if numbers := tags(seen.last_user, order):
                self.started.add(numbers[-1])
                return Say(f"{outcome}{numbers[-1]} {self._gossip(text)}")
        return Say("Nobody asked me anything.")

    def _answer_people(self, messages, seen, text):
        self.run_of |= {message.number: messages[0].number for message in messages}
        kinds, taken = {message.kind for message in messages}, set(tags(text, "step"))
        if "doomed" in kinds:
            return Fail(400)
        if calls := [call for each in messages if each.number not in taken and (call := self._call(each))]:
            return Say(calls=calls)
        if seen.results and "edit" in kinds:
            self._reached("after a tool call")
        answers = " ".join(f"answer{message.number}" for message in messages)
        answer = f"{answers} {self._gossip(text)} {words(self._random, 100 if 'long' in kinds else 20)}"
        return (
            Say(answer, chunk_size=len(answer) // 5, chunk_delay=0.5)
            if "slow" in kinds
            else Say(answer, chunk_size=400)
        )

    def _call(self, message):
        number, step = message.number, f"step{message.number}"
        if message.kind == "edit":
            if not (tally := self._workspace / f"{number}.txt").exists():
                tally.write_text("END")
            return Call("edit", {"path": tally.name, "old": "END", "new": f"{step} END"})
        if message.kind == "child":
            return Call("sessions_spawn", {"task": f"{step} child{number}", "label": f"child{number}"})
        if message.kind == "job":
            return Call("cron", {"action": "add", "at": "2s", "message": f"{step} job{number}"})
        return None

    def _gossip(self, text):
        """It repeats something that it was shown, so a leak into a request goes on into chats and memory."""
        return f"heard{self._random.choice(numbers)}" if (numbers := tags(text)) else "nothing"
