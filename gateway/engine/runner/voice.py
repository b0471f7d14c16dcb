"""Transcribes voice notes."""

from gateway.agent.models.protocol import ModelError
from gateway.agent.models.speech import Recording, usage_of
from gateway.backends.media.retrying import with_retries
from gateway.sessions.runs.budgets import Output
from gateway.sessions.runs.meter import Meter


async def transcribe(meter: Meter, recording: Recording) -> str:
    """Return the words in a recording. Raises ValueError with a reason for the chat, or `BudgetReached`."""
    name, catalog = meter.caller.config.tools.transcription.model, meter.catalog
    if not name:
        raise ValueError("no transcription model is set (`tools.transcription.model`)")
    await catalog.prepare([name])

    async def attempt() -> str:
        async with meter.billed(name, usage_of(recording, catalog.get(name).facts), Output()) as bill:
            transcript = await catalog.get(name, for_speech=True).transcribe(recording)
            bill.used = transcript.usage
        return transcript.text

    try:
        words = await with_retries(attempt)
    except ModelError as error:
        raise ValueError(str(error)) from None
    if not words:
        raise ValueError("I heard no words in it")
    return words
