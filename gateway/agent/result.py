from dataclasses import dataclass
from typing import Literal

from gateway.agent.markdown_code import with_block_closed
from gateway.agent.models.entries import AssistantMessage, Cut, Outcome
from gateway.agent.silence import without_silence

_CUT_HERE: dict[Cut, str] = {
    "limit": "The model reached its output limit here, so the answer is cut off. Say “continue” for the rest.",
    "filter": "The provider's content filter cut the answer off here.",
    "abort": "The provider cut the answer off here. Say “continue” for the rest.",
}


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
    """The result of a run that ends with this reply. An empty one only gets here if it follows an answer, or is cut."""
    text = without_silence(reply.content)
    if text and reply.cut:
        return RunResult("ok", f"{with_block_closed(text)}\n\n({_CUT_HERE[reply.cut]})", reply)
    if reply.cut == "limit" and not reply.content.strip():
        advice = "Send your message again, or try another model."
        return RunResult("error", f"The model used up its output limit before it answered. {advice}")
    return RunResult("ok" if text else "silent", text, reply)
