from dataclasses import dataclass
from typing import Literal

from gateway.agent.models.entries import AssistantMessage, Outcome
from gateway.agent.silence import is_silence


@dataclass(frozen=True)
class RunResult:
    outcome: Outcome
    text: str = ""
    """The answer, or what went wrong and what to do."""
    reply: AssistantMessage | None = None
    """The last entry, which is committed together with the outcome."""
    outage: Literal["model", "budget", "chat"] | None = None
    """What was unavailable, if the failure is temporary and not the fault of the work."""
    retry_after: float | None = None
    """How many seconds the provider has asked to wait."""

    @property
    def succeeded(self) -> bool:
        return self.outcome in ("ok", "silent")


def result_of(reply: AssistantMessage) -> RunResult:
    if is_silence(reply.content):
        return RunResult("silent", reply=reply)
    if not reply.content.strip():
        cause = "used up its output limit before it answered" if reply.truncated else "gave an empty answer"
        return RunResult("error", f"The model {cause}. Send your message again, or try another model.")
    cut = "\n\n(The model reached its output limit here. Say “continue” for the rest.)" if reply.truncated else ""
    return RunResult("ok", reply.content + cut, reply)
