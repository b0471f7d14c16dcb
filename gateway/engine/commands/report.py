"""Commands that only look."""

from gateway.backends import skills
from gateway.engine.commands.command import Asked
from gateway.engine.commands.control import chosen_model
from gateway.sessions.runs import budgets, spending
from gateway.sessions.runs.run_context import Caller
from gateway.store import inbox, usage
from gateway.store.tables import CallRow, RunRow
from gateway.tools.toolset import own_tools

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
    offer = own_tools(Caller(asked.services, asked.session, RunRow(**asked.row.envelope(), session_id="")))
    actions = {f"`{name}`": offer.verdict(tool).action for name, tool in offer.tools.items()}
    free, asking = ([name for name, action in actions.items() if action == wanted] for wanted in ("allow", "ask"))
    lines = [f"Tools of `{asked.agent.id}`: {', '.join(free) or 'none'}"]
    lines += [f"With the owner's approval: {', '.join(asking)}"] if asking else []
    lines += [f"Connectors, as far as the tool settings allow: {', '.join(asked.agent.mcp)}"] if asked.agent.mcp else []
    return "\n\n".join(lines)


def list_skills(asked: Asked) -> str:
    library = skills.installed(asked.agent)
    lines = [f"- {asked.spell(skill.name)}: {skill.description[:200]}" for skill in library.skills.values()]
    lines += [f"- Skipped: {problem}" for problem in library.problems]
    return "\n".join(lines) or f"`{asked.agent.id}` has no skills."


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
