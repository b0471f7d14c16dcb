"""What previews cost the answers when 70 people write to a Slack bot at once.

python -m benchmarks.previews [--chats 70] [--rounds 3]
"""

import argparse
import asyncio
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.report import Table, positive, progress
from tests.loopback.model import Say, ScriptedModel
from tests.loopback.platform import eventually
from tests.loopback.process import Baton, free_port
from tests.loopback.slack import Slack

TARGET = 1.2
LAST_WORD = "Finished."
ANSWER = Say("one word after another " * 17 + LAST_WORD, chunk_size=20, chunk_delay=0.2)  # four seconds
PATIENCE = 180


async def ask(slack, count, in_threads):
    """Each of so many new people writes a message. Returns the seconds until their whole answers show."""
    asked_at, seconds = {}, {}

    def are_answered():
        for each in slack.messages():
            if each.chat in asked_at and each.text.endswith(LAST_WORD):
                seconds.setdefault(each.chat, time.monotonic() - asked_at[each.chat])
        return len(seconds) == count

    for person in [slack.person("Pat") for _ in range(count)]:
        place = slack.group() if in_threads else slack.dm(person)
        asked_at[place.chat] = time.monotonic()
        await slack.say(place, person, "hello", mention=in_threads)
    await eventually(are_answered, PATIENCE, "the answers")
    return list(seconds.values())


async def one_round(chats, in_threads, streaming):
    """Each answer's seconds, and how many chats had a preview. A new workspace has all of its allowance."""
    with TemporaryDirectory(prefix="baton-benchmark-") as folder:
        async with Slack() as slack, ScriptedModel(lambda seen: LAST_WORD) as model:
            gateway = Baton(Path(folder), model)
            channel = {"dmPolicy": "open", "groupPolicy": "open", "streaming": streaming}
            web = {"port": free_port()}
            gateway.configure(slack, owner=slack.person("Owner"), channel=channel, maxConcurrentRuns=chats, web=web)
            try:
                await gateway.start(slack)
                await ask(slack, 1, in_threads)  # the first answer imports the model's client
                model.script = lambda seen: ANSWER
                seconds = await ask(slack, chats, in_threads)
                await gateway.settled(PATIENCE)
            finally:
                await gateway.kill()
            if len(slack.messages()) != chats + 1:
                raise SystemExit(f"{chats + 1} questions have left {len(slack.messages())} messages.")
            return seconds, len({each.chat for each in slack.shown if not each.versions[0].endswith(LAST_WORD)})


async def main(chats, rounds):
    table = Table("Where", "Previews off", "Previews on", "Slowest, off", "Slowest, on", "Previewed", "Later by", "")
    for where, in_threads in (("Direct messages", False), ("Threads", True)):
        seconds, previewed = {False: [], True: []}, 0
        for number in range(rounds):
            for streaming in (False, True):
                progress(f"{where}, round {number + 1}, previews {'on' if streaming else 'off'}")
                times, previewed = await one_round(chats, in_threads, streaming)
                seconds[streaming] += times
        off, on = map(statistics.median, seconds.values())
        cells = [f"{each:.2f} s" for each in (off, on, *map(max, seconds.values()))]
        table.add(where, *cells, f"{previewed} of {chats}", f"{on / off - 1:.0%}", table.verdict(on <= off * TARGET))
    table.show(f"Medians of {chats * rounds} answers. The target is at most {TARGET - 1:.0%} later.")
    return table.missed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--chats", type=positive, default=70)
    parser.add_argument("--rounds", type=positive, default=3)
    raise SystemExit(asyncio.run(main(**vars(parser.parse_args()))))
