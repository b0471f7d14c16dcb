"""Commands that only look."""

from gateway.sessions.commands.command import Asked
from gateway.sessions.commands.control import chosen_model
from gateway.store import inbox, usage
from gateway.store.tables import CallRow
from gateway.tools.policy import decide
from gateway.tools.registry import TOOLS


def status(asked: Asked) -> str:
    db, session = asked.db, asked.session
    model = chosen_model(db, session) or asked.agent.model
    window = asked.services.models.get(model).facts.context_window
    context = f"{session.context_tokens:,}" + (f" of {window:,}" if window else "") + " tokens"
    spend = usage.spend(db, CallRow.session_key == session.key, CallRow.session_id == session.session_id)
    run = inbox.live_run(db, session.key)
    waiting = sum(row.kind == "message" for row in inbox.in_state(db, session.key, "pending"))
    lines = [
        f"Agent: `{session.agent_id}`",
        f"Session: `{session.key}`",
        f"Model: `{model}`",
        f"Context: {context}" + (f" ({session.context_tokens / window:.0%})" if window else ""),
        f"Cost: {spend.cost_text} for {spend.tokens:,} tokens ({spend.cached_tokens:,} cached) in this conversation",
        f"State: {f'running step {run.steps + 1}' if run else 'idle'}" + (f", {waiting} waiting" if waiting else ""),
    ]
    return "\n".join(f"- {line}" for line in lines)


def whoami(asked: Asked) -> str:
    row = asked.row
    lines = [f"You: `{row.sender}`", f"Role: {row.role}", f"Channel: `{row.channel}`", f"Chat: `{row.chat}`"]
    if row.thread:
        lines.append(f"Thread: `{row.thread}`")
    return "\n".join(f"- {line}" for line in lines)


def tools(asked: Asked) -> str:
    row = asked.row
    verdicts = {name: decide(tool, (asked.agent.tools,), row.role, row.in_group) for name, tool in TOOLS.items()}
    lines = [
        f"- `{name}`" + (" (needs approval, which this version can't ask for)" if verdict.action == "ask" else "")
        for name, verdict in verdicts.items()
        if verdict.action != "deny"
    ]
    return (
        "\n".join([f"Tools of `{asked.agent.id}`:", "", *lines]) if lines else f"`{asked.agent.id}` has no tools here."
    )
