import asyncio
import threading

from gateway.util.shares import SharedThreads, current_person
from tests.loopback.platform import eventually


async def test_one_persons_slow_work_leaves_threads_for_others_even_when_it_is_cancelled():
    threads, go, started = SharedThreads("test", total=2, each=1), threading.Event(), []

    async def run_as(person, work, *arguments):
        current_person.set(person)
        return await threads.run(work, *arguments)

    def slow(number):
        started.append(number)
        go.wait(60)

    first, *rest = [asyncio.create_task(run_as("ada", slow, number)) for number in range(3)]
    try:
        await eventually(lambda: started)
        first.cancel()
        assert await run_as("bob", str.upper, "quick") == "QUICK"
        assert started == [0]
    finally:
        go.set()
    await asyncio.gather(*rest)
    assert started == [0, 1, 2]
