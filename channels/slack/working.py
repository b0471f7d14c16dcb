"""The signs that the bot is at work: a reaction on the message, and a status in a thread."""

import asyncio
import warnings
from contextlib import suppress

from channels.slack.api import Api, Failure

REACTION = "eyes"
STATUS_SECONDS = 90  # Slack takes the older kind down after two minutes
# Each method with its status for work and for rest. Not every workspace has the first.
_STATUSES = (("agents_sessions_setStatus", "processing", "active"), ("assistant_threads_setStatus", "is thinking…", ""))

warnings.filterwarnings("ignore", "assistant.threads.setStatus is deprecated")


async def react_until(finished: asyncio.Event, api: Api, chat: str, ts: str) -> None:
    reaction = {"channel": chat, "timestamp": ts, "name": REACTION}
    with suppress(Failure):
        await api.call("reactions_add", **reaction)
    await finished.wait()
    # Even if adding failed: a run resumed after a crash finds the reaction already there.
    await _take_down(api, "reactions_remove", **reaction)


async def show_status_until(finished: asyncio.Event, api: Api, chat: str, thread: str) -> None:
    """Where Slack refuses both kinds of status, the reaction is the only sign."""
    for method, at_work, at_rest in _STATUSES:
        try:
            await api.call(method, channel_id=chat, thread_ts=thread, status=at_work)
        except Failure as failure:
            if not failure.may_have_arrived:
                continue
        while not finished.is_set():
            try:
                await asyncio.wait_for(finished.wait(), STATUS_SECONDS)
            except TimeoutError:
                with suppress(Failure):
                    await api.call(method, channel_id=chat, thread_ts=thread, status=at_work)
        return await _take_down(api, method, channel_id=chat, thread_ts=thread, status=at_rest)


async def _take_down(api: Api, method: str, **arguments: object) -> None:
    for _ in range(3):
        try:
            await api.call(method, **arguments)
            return
        except Failure as failure:
            if not failure.transient:
                return
            await asyncio.sleep(failure.after or 5)
