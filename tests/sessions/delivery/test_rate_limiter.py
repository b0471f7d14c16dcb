import asyncio

from channels.types import Rate
from gateway.sessions.delivery.rate_limiter import RateLimiter


async def use(limiter, rates, channel="bot", preview=False):
    async with limiter.turn(channel, rates, preview=preview):
        pass


async def test_previews_have_half_of_a_limit_and_count_those_still_to_be_ended():
    limiter, rates = RateLimiter(), [Rate("delete", 4, 60)]
    await use(limiter, rates, preview=True)
    assert limiter.can_reserve("bot", rates)
    with limiter.reserved("bot", rates):
        assert not limiter.can_reserve("bot", rates)
    await use(limiter, rates, preview=True)
    assert limiter.is_free("bot", rates) and not limiter.is_free("bot", rates, preview=True)


async def test_a_burst_lets_an_answer_follow_its_preview_but_not_another_answer():
    limiter, one, other = RateLimiter(), [Rate("one", 1, 60, burst=1)], [Rate("other", 1, 60, burst=1)]
    await use(limiter, one, preview=True)
    await use(limiter, other)
    assert limiter.is_free("bot", one) and not limiter.is_free("bot", other)
    await use(limiter, one)
    assert not limiter.is_free("bot", one)


async def test_a_channels_pause_holds_new_requests_and_those_that_wait():
    limiter, rates = RateLimiter(), [Rate("chat", 1, 0.02)]
    await use(limiter, rates)
    waiting = asyncio.create_task(use(limiter, rates))
    await asyncio.sleep(0)
    limiter.pause_channel("bot", 60)
    new, elsewhere = asyncio.create_task(use(limiter, ())), asyncio.create_task(use(limiter, rates, "other bot"))
    done, pending = await asyncio.wait([waiting, new, elsewhere], timeout=0.1)
    for task in pending:
        task.cancel()
    assert done == {elsewhere} and not limiter.is_free("bot", ())
