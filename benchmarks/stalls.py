"""A bystander's turns while somebody else makes heavy work: python -m benchmarks.stalls"""

import argparse
import asyncio
import io
import json
import sys
import time
import zlib
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from statistics import median

import aiohttp

from benchmarks.history import History
from benchmarks.report import Table, progress
from benchmarks.rig import answer, rigged
from benchmarks.search_speed import WORDS, rng
from gateway.backends.workspace.folders import folders_for
from tests.loopback.model import Call, Say

MAX_MEDIAN, MAX_WORST, MAX_HOLD = 2, 10, 0.1
BYSTANDERS = 12
"""They write in turn, so that Telegram's limit for a chat holds none up."""
TURN_GAP = 0.15
USUAL_TURNS = 12
TOKEN = "stall-benchmark-web-token"


def line(characters):
    return " ".join(rng.choices(WORDS, k=characters // 6))


def slow_pdf(pages, strokes):
    """A small file that takes long to read, as every page is the same drawing."""
    drawing = zlib.compress(b"BT /F1 12 Tf (page) Tj ET\n" + b"0 0 m 9 9 l S\n" * strokes)
    kids = " ".join(f"{4 + page} 0 R" for page in range(pages))
    font = "/Resources << /Font << /F1 << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >>"
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Count {pages} /Kids [{kids}] >>".encode(),
        b"<< /Length %d /Filter /FlateDecode >>\nstream\n%b\nendstream" % (len(drawing), drawing),
        *[f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 99 99] /Contents 3 0 R {font} >>".encode()] * pages,
    ]
    content, index = b"%PDF-1.4\n", b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, body in enumerate(objects, 1):
        index += b"%010d 00000 n \n" % len(content)
        content += b"%d 0 obj\n%b\nendobj\n" % (number, body)
    return (
        content
        + index
        + b"trailer << /Size %d /Root 1 0 R >>\nstartxref\n%d\n%%%%EOF" % (len(objects) + 1, len(content))
    )


def huge_png(side):
    from PIL import Image

    Image.linear_gradient("L").resize((side, side)).convert("RGB").save(saved := io.BytesIO(), "PNG", compress_level=1)
    return saved.getvalue()


class Loads:
    """Each load prepares itself, and returns the work to be measured. Later ones use what earlier ones have left."""

    def __init__(self, rig, http, scale):
        self.rig, self.baton, self.http, self.scale = rig, rig.gateway, http, scale
        self.others = rig.people[BYSTANDERS:]
        self.replies = {}
        """What the model does first, by a word of the request."""
        rig.model.script = self._script

    def _script(self, seen):
        self.rig.model.requests.clear()  # or this process would grow, and pause to collect garbage
        request = seen.last_user.rpartition("\n")[2]
        if seen.messages[-1].role != "user":
            return "finished"
        return next((say for word, say in self.replies.items() if word in request), None) or answer(seen)

    def size(self, full):
        return max(1, round(full * self.scale))

    def _memory_of(self, person):
        audience = "owner" if person is self.rig.owner else f"direct:telegram:{person.id}"
        with self.rig.store() as (config, _):
            folder = folders_for(config, config.default_agent, audience, "").memory
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    async def folder(self):
        folder, count = self._memory_of(self.rig.owner), self.size(3000)
        for number in range(count):
            (folder / f"note-{number}.md").write_text("".join(f"- {line(150)}\n" for _ in range(10)))
        return f"A first turn with {count:,} memory files", lambda: self.rig.turn(self.rig.owner)

    async def file(self):
        person, count = self.others[0], self.size(43_000)
        await self.rig.turn(person)
        (self._memory_of(person) / "big.md").write_text("".join(f"- {line(20)}\n" for _ in range(count)))
        return f"A memory file of {count:,} lines", lambda: self.rig.turn(person)

    async def calls(self):
        person, count = self.others[1], self.size(3000)
        (self._memory_of(person) / "lines.txt").write_text("".join(f"{line(20)}\n" for _ in range(count)))
        reads = [Call("read", {"path": "memory/lines.txt", "offset": at + 1, "limit": 1}) for at in range(count)]
        self.replies["readall"] = Say(calls=reads, chunk_size=1000)

        async def work():
            await self.rig.exchange(person, "readall", "finished")
            await self.rig.turn(person)

        return f"{count:,} `read` calls in one answer, and the next turn", work

    async def message(self):
        text = line(self.size(5_000_000))
        body = json.dumps({"model": "main", "user": "ada", "messages": [{"role": "user", "content": text}]}).encode()
        return f"An API message of {len(text) / 1e6:.1f} MB", lambda: self._request("/v1/chat/completions", body)

    async def _request(self, path, body=None):
        url, headers = await self.baton.url(path), {"Authorization": f"Bearer {TOKEN}"}
        data = body and aiohttp.BytesIOPayload(io.BytesIO(body), content_type="application/json")
        async with self.http.request("POST" if body else "GET", url, data=data, headers=headers) as response:
            response.raise_for_status()
            await response.read()

    async def _command(self, *arguments):
        pipe = asyncio.subprocess.PIPE
        process = await self.baton.spawn(*arguments, stdout=pipe, stderr=asyncio.subprocess.STDOUT)
        output, _ = await process.communicate()
        if process.returncode:
            raise ChildProcessError(output.decode())

    def _import(self, user):
        count, file = self.size(20_000), self.baton.folder / f"{user}.jsonl"
        said = (
            {"role": ("user", "assistant")[at % 2], "content": line(200), "timestamp": "2020-01-01T12:00"}
            for at in range(count)
        )
        file.write_text("\n".join(map(json.dumps, said)))
        return count, lambda: self._command("sessions", "import", f"agent:main:telegram:direct:{user}", str(file))

    async def importing(self):
        count, work = self._import(801)
        return f"`sessions import` of {count:,} messages", work

    async def backup(self):
        return "`backup`", lambda: self._command("backup", str(self.baton.folder / "backup.tar.gz"))

    async def erase(self):
        return "`erase` of their writer", lambda: self._command("erase", "telegram:801", "--yes")

    async def prune(self):
        count, work = self._import(802)
        await self.rig.stop()  # which spares the import its pauses
        await work()
        await self.rig.start()
        await self.rig.turn(self.rig.people[0])
        return f"`prune` of {count:,} messages", lambda: self._command("prune", "--older-than", "90d", "--yes")

    async def trial(self):
        return "`prune --dry-run` of all turns", lambda: self._command("prune", "--older-than", "1d", "--dry-run")

    async def metrics(self):
        async def work():
            for _ in range(5):
                await self._request("/metrics")

        return "Five scrapes of `/metrics`", work

    async def _send_all(self, *file):
        await asyncio.gather(*(self.rig.turn(person, attach=file) for person in self.others))

    async def pdfs(self):
        content = slow_pdf(self.size(100), self.size(200_000))
        return "Four people's slow PDFs; the bystander attaches text", lambda: self._send_all("a.pdf", content)

    async def images(self):
        content = huge_png(side := round(7000 * min(1, self.scale) ** 0.5))
        return f"Four people's images of {side:,} × {side:,}; the same", lambda: self._send_all("a.png", content)


LOADS = (
    "folder",
    "file",
    "calls",
    "message",
    "importing",
    "backup",
    "erase",
    "prune",
    "trial",
    "metrics",
    "pdfs",
    "images",
)
WITH_ATTACHMENT = ("pdfs", "images")


class Bystanders:
    def __init__(self, rig):
        self._rig, self._people = rig, cycle(rig.people[:BYSTANDERS])

    async def turn(self, *, attaching=False):
        await asyncio.sleep(TURN_GAP)
        file = ("note.txt", b"A line of text.") if attaching else None
        return await self._rig.turn(next(self._people), attach=file)

    async def usual(self, *, attaching):
        return median([await self.turn(attaching=attaching) for _ in range(USUAL_TURNS)])

    async def during(self, work, *, attaching):
        """The turns that began while the work went on, and how long it took."""
        times, started = [], time.monotonic()
        async with asyncio.TaskGroup() as group:
            task = group.create_task(work())
            while not (times and task.done()):
                times.append(await self.turn(attaching=attaching))
        return times, time.monotonic() - started


def longest_hold(folder):
    """The longest that the gateway's event loop has been held since the last call."""
    with suppress(FileNotFoundError):
        held = max(map(float, (folder / "holds").read_text().split()), default=0)
        (folder / "holds").unlink()
        return held
    return 0


async def start(rig, turns):
    rig.configure_baton(web={"token": TOKEN}, defaults={"limits": {"tokensPerTrigger": 100_000_000}})
    rig.gateway.env["PYTHONPATH"] = str(Path(__file__).with_name("stalls_site"))
    await rig.start()
    await rig.turn(rig.people[0])
    await rig.gateway.settled()
    await rig.stop()
    with rig.store() as (config, store), store.transaction() as db:
        History(db, config).add_records(turns)
    await rig.start()


async def measure(options):
    table = Table("Load", "Took", "Turns", "Usual turn", "Median ÷ usual", "Worst ÷ usual", "Longest hold", "")
    async with rigged(BYSTANDERS + 4) as rig, aiohttp.ClientSession() as http:
        loads, bystanders = Loads(rig, http, options.scale), Bystanders(rig)
        progress(f"Making a store with {(turns := loads.size(100_000)):,} turns")
        await start(rig, turns)
        for name in options.loads:
            title, work = await getattr(loads, name)()
            progress(title)
            usual = await bystanders.usual(attaching=name in WITH_ATTACHMENT)
            longest_hold(rig.gateway.folder)
            times, took = await bystanders.during(work, attaching=name in WITH_ATTACHMENT)
            middle, worst, hold = median(times) / usual, max(times) / usual, longest_hold(rig.gateway.folder)
            verdict = table.verdict(middle <= MAX_MEDIAN and worst <= MAX_WORST and hold < MAX_HOLD)
            cells = f"{took:.0f} s", str(len(times)), f"{1000 * usual:.0f} ms", f"{middle:.1f}", f"{worst:.1f}"
            table.add(title, *cells, f"{1000 * hold:.0f} ms", verdict)
    table.show(
        f"The store holds the records of {turns:,} earlier turns.",
        f"Targets: {MAX_MEDIAN} for the median, {MAX_WORST} for the worst, and {1000 * MAX_HOLD:.0f} ms for a hold.",
    )
    return table.missed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=LOADS, help="erase needs importing before it")
    parser.add_argument("--scale", type=float, default=1, help="a factor on every size, such as 0.1")
    sys.exit(asyncio.run(measure(parser.parse_args())))


if __name__ == "__main__":
    main()
