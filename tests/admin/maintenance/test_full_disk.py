import asyncio
import os
import resource
from pathlib import Path

import pytest

from tests.loopback.platform import eventually
from tests.process.scripts import OPEN, by_words, echo, hold_until

pytestmark = pytest.mark.long

FULL_FOR = 4


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


async def test_on_a_full_disk_nothing_is_acknowledged_and_all_goes_on_after(baton, model, platforms):
    if not hasattr(resource, "prlimit"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Linux's prlimit")
    telegram, go = platforms[0], asyncio.Event()
    bob, people = telegram.person("Bob"), {platform: platform.person("Ada") for platform in platforms}
    baton.configure(*platforms, channel=OPEN)
    model.script = by_words({"in flight": hold_until(go, echo), "": echo})
    await baton.start(*platforms)
    await telegram.say(telegram.dm(bob), bob, "in flight")
    await eventually(lambda: model.open_requests, 60)

    pid, logged = baton.process.pid, len(baton.log)
    # The log has room, and the write-ahead log is longer than this already.
    room = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, ((baton.folder / ".baton/baton.db-wal").stat().st_size, room[1]))
    go.set()
    for platform, person in people.items():
        await platform.say(platform.dm(person), person, "while full")
    await eventually(lambda: "could not be stored" in baton.log)
    used = cpu_seconds(pid)
    await asyncio.sleep(FULL_FOR)
    used, log = cpu_seconds(pid) - used, baton.log[logged:]
    assert baton.query("select count(*) from arrival") == [(1,)]
    assert len(telegram.updates) == 1
    assert [platform.texts() for platform in platforms] == [[]] * 3

    resource.prlimit(pid, resource.RLIMIT_FSIZE, room)
    for platform, person in people.items():
        await platform.wait_for(platform.dm(person), "echo: while full", 60)
    await baton.settled()
    assert [platform.texts(platform.dm(person)) for platform, person in people.items()] == [["echo: while full"]] * 3
    assert telegram.texts(telegram.dm(bob)) == ["echo: in flight"]
    assert used < FULL_FOR / 4
    assert len(log.splitlines()) < 20, log
