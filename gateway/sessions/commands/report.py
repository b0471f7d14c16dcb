"""Commands that only look."""

from gateway.sessions import budgets, spending
from gateway.sessions.commands.command import Asked
from gateway.sessions.commands.control import chosen_model
from gateway.store import inbox, usage
from gateway.store.tables import CallRow
from gateway.tools.policy import decide
from gateway.tools.registry import TOOLS

_USAGE_ROWS = 10


def status(asked: Asked) -> str:
    db, session = asked.db, asked.session
    model = chosen_model(db, session) or asked.agent.model
    window = asked.services.models.get(model).facts.context_window
    context = f"{session.context_tokens:,}" + (f" of {window:,}" if window else "") + " tokens"
    spend = usage.spend(db, CallRow.session_key == session.key, CallRow.session_id == session.session_id)
    run = inbox.live_run(db, session.key)
    waiting = sum(row.kind == "message" for row in inbox.in_state(db, session.key, "pending"))
    state = (
        "idle"
        if run is None
        else "waiting for other work"
        if run.state == "parked"
        else f"running step {run.steps + 1}"
    )
    lines = [
        f"Agent: `{session.agent_id}`",
        f"Session: `{session.key}`",
        f"Model: `{model}`",
        f"Context: {context}" + (f" ({session.context_tokens / window:.0%})" if window else ""),
        f"Compactions: {session.compactions}",
        f"Cost: {spend.cost_text} for {spend.tokens:,} tokens ({spend.cached_tokens:,} cached) in this conversation",
        f"State: {state}" + (f", {waiting} waiting" if waiting else ""),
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


def spent(asked: Asked) -> str:
    db, row, text = asked.db, asked.row, asked.arguments or str(spending.DEFAULT_DAYS)
    if not (text.isascii() and text.isdigit() and len(text) < 5 and 1 <= int(text) <= spending.MOST_DAYS):
        return f"Give a number of days, as in {asked.spell('usage', '30')}."
    lines = [
        f"Usage {'here ' if asked.audience_shown else ''}over {'today' if text == '1' else f'the last {text} days'}:"
    ]
    for name, rows in spending.by_grouping(db, asked.config, int(text), asked.audience_shown).items():
        if not rows:
            lines.append("none.")
            break
        lines += ["", f"**By {name}**", ""]
        lines += [f"- `{key}`: {spend.cost_text}, {spend.tokens:,} tokens" for key, spend in rows[:_USAGE_ROWS]]
        lines += [f"- and {len(rows) - _USAGE_ROWS} more"] if len(rows) > _USAGE_ROWS else []
    if asked.audience_shown is None:
        for budget in budgets.daily_budgets(asked.config, asked.agent, row.sender, is_guest=False):
            lines += ["", f"Today, {budget.whose}: ${usage.spend(db, *budget.calls).cost:.4f} of ${budget.usd:g}"]
    return "\n".join(lines)
