"""What a job costs in storage, memory, request size and search time: python -m benchmarks.sizes"""

import asyncio
import io
import json
import random
import string
import subprocess
import sys
import time
from statistics import median

import aiohttp
from PIL import Image

from benchmarks.jobs import add_jobs
from benchmarks.processes import use_of
from benchmarks.report import Table, progress
from benchmarks.rig import rigged
from gateway.sessions.runs.jobs import firing
from gateway.store import jobs
from gateway.util.clock import now
from tests.loopback.model import Call, Say

TOKEN = "a-token-for-the-benchmark"
_random = random.Random(1)
_WORDS = ["".join(_random.choices(string.ascii_lowercase, k=_random.randint(3, 9))) for _ in range(30_000)]


def words(chars):
    return " ".join(_random.choices(_WORDS, k=chars // 4))[:chars].strip()


async def stored(rig):
    """The bytes of the store's pages that are in use, once all work is done."""
    await rig.gateway.settled()
    pages, free, size = (rig.gateway.query(f"pragma {n}")[0][0] for n in ("page_count", "freelist_count", "page_size"))
    return (pages - free) * size


async def bytes_a_turn(rig, turns=6):
    async def chat(person):
        for _ in range(turns):
            await rig.turn(person)

    before = await stored(rig)
    await asyncio.gather(*map(chat, rig.people))
    return (await stored(rig) - before) / (turns * len(rig.people)) - len("hi ping100pong100")


async def bytes_a_firing(rig, count=50, rounds=3):
    def fire_all():
        with rig.store() as (config, store), store.transaction() as db:
            for job in jobs.where(db):
                firing.fire(db, config, job, f"job:{job.id}:{now().replace(microsecond=0).isoformat()}", now(), now())

    rig.model.script, message, sizes = lambda _: "NO_REPLY", "Look for news.", []
    add_jobs(rig, [({"id": f"news-{n}", "every": "100d", "message": message}, rig.owner) for n in range(count)])
    for _ in range(1 + rounds):
        await asyncio.gather(asyncio.to_thread(fire_all), asyncio.sleep(1))
        sizes.append(await stored(rig))
    assert rig.gateway.query("select count(*) from firing where outcome = 'silent'") == [(count * (1 + rounds),)]
    return (sizes[-1] - sizes[0]) / (count * rounds) - len(message + "NO_REPLY")


async def bytes_of_history(rig, requests=60):
    """A client without `user` sends all that was said, and 3 kB more, each time. Its system prompt tells the time."""
    rig.model.script, messages, before = lambda _: "Noted.", [], await stored(rig)
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {TOKEN}"}) as http:
        for _ in range(requests):
            messages.append({"role": "user", "content": words(3000)})
            body = {"model": "main", "messages": [{"role": "system", "content": f"It is {now()}."}, *messages]}
            async with http.post(await rig.gateway.url("/v1/chat/completions"), json=body) as response:
                messages.append((await response.json())["choices"][0]["message"])
    assert all(message["content"] in rig.model.requests[-1].text for message in messages)
    return await stored(rig) - before


def encoded(picture, format, **options):
    picture.save(saved := io.BytesIO(), format, **options)
    return saved.getvalue()


async def send_picture(rig, person, name, content):
    await rig.telegram.say(rig.telegram.dm(person), person, "Look.", attach=(name, content))


async def megabytes_for_images(rig):
    """The most that all of Baton's processes hold while four people each send 49 megapixels."""
    shades = Image.linear_gradient("L").resize((7000, 7000))
    content = encoded(shades.convert("RGB"), "PNG", compress_level=1)
    rig.model.script, most = lambda _: "Seen.", 0
    rig.model.requests.clear()
    for person in rig.people[:4]:
        await send_picture(rig, person, "large.png", content)
    async with asyncio.timeout(120):
        while len(rig.model.requests) < 4:
            most = max(most, use_of(rig.gateway.process.pid).megabytes)
            await asyncio.sleep(0.02)
    assert all(seen.images for seen in rig.model.requests)
    return most


async def largest_request(rig, photos=30):
    """Bytes, when one chat gets so many noisy photos, three at a time."""
    rig.model.script, person, largest = lambda _: "Seen.", rig.people[4], 0
    for _ in range(photos // 3):
        rig.model.requests.clear()
        for _ in range(3):
            noise = Image.frombytes("RGB", (1400, 1050), _random.randbytes(3 * 1400 * 1050))
            await send_picture(rig, person, "photo.jpg", encoded(noise, "JPEG", quality=85))
        async with asyncio.timeout(60):
            while not rig.model.requests:
                await asyncio.sleep(0.02)
        largest = max(largest, *(len(json.dumps(seen.body)) for seen in rig.model.requests))
    return largest


async def search_seconds(rig):
    """The medians for GNU grep and for the `grep` tool, from the model's call to its result."""
    root, lines = rig.gateway.folder / "work", [words(69) for _ in range(5000)]
    for number in range(12_000):
        (folder := root / f"part-{number // 100}").mkdir(parents=True, exist_ok=True)
        text = "\n".join([*_random.choices(lines, k=143), "the NEEDLE-42 is here" if number == 7777 else ""])
        (folder / f"{number}.txt").write_text(text)
    ours, theirs = [], []

    def script(seen):
        if not seen.results:
            ours.append(-time.monotonic())
            return Say(calls=[Call("grep", {"pattern": "NEEDLE-42"})])
        ours[-1] += time.monotonic()
        return "Found." if "7777.txt:144:" in seen.results[0] else "Missing."

    rig.model.script = script
    for _ in range(3):
        await rig.exchange(rig.owner, "Search.", "Found")
        started = time.monotonic()
        subprocess.run(["grep", "-rn", "NEEDLE-42", root], check=True, capture_output=True)
        theirs.append(time.monotonic() - started)
    return median(theirs), median(ours)


async def started(rig):
    (rig.gateway.folder / "work").mkdir()
    rig.configure_baton(agents=[{"id": "main", "workspace": "work"}])
    rig.gateway.settings["web"]["token"] = TOKEN
    rig.gateway.save()
    await rig.start()
    await rig.turn(rig.owner)
    return rig


async def measure():
    table = Table("Load", "Measured", "Target", "")

    def add(title, value, most, unit, digits=1):
        progress(title)
        table.add(title, f"{value:.{digits}f} {unit}", f"under {most} {unit}", table.verdict(value < most))

    async with rigged(50) as rig:
        await started(rig)
        add("A turn, with six in each of 50 new chats", await bytes_a_turn(rig) / 1000, 3, "kB")
        add("A firing of a job that answers `NO_REPLY`", await bytes_a_firing(rig) / 1000, 3, "kB")
        add("60 API requests with their whole history, 0.18 MB of text", await bytes_of_history(rig) / 1e6, 2, "MB")
        add("Four PNGs of 7,000 × 7,000 at once", await megabytes_for_images(rig), 400, "MB", 0)
        add("The largest request with 30 noisy photos", await largest_request(rig) / 1e6, 20, "MB")
        theirs, ours = await search_seconds(rig)
        add(f"`grep` in 12,000 files of 10 kB: {ours:.2f} s, and GNU grep {theirs:.2f} s", ours / theirs, 3, "times")
    table.show("Storage is SQLite's pages in use, indexes included. A turn's or a firing's text is taken off once.")
    return table.missed


if __name__ == "__main__":
    sys.exit(asyncio.run(measure()))
