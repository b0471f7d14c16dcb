"""Read-only commands: /status, /whoami, /tools, /skills and /usage."""

from gateway.backends import skills
from gateway.backends.connectors.prompts import command_prefix
from gateway.backends.workspace.folders import home_of
from gateway.config import LiveConfig
from gateway.engine.commands.command import CommandContext
from gateway.sessions.runs import budgets, spending
from gateway.sessions.runs.run_context import RunContext
from gateway.store import inbox, usage
from gateway.store.tables import CallRow, RunRow
from gateway.tools.toolset import own_tools

_MAX_USAGE_ROWS = 10


def status(ctx: CommandContext) -> str:
    db, session, model = ctx.db, ctx.session, ctx.model
    window = ctx.catalog.get(model).facts.context_window
    context = f"{session.context_tokens:,}" + (f" of {window:,}" if window else "") + " tokens"
    spend = usage.spend(db, CallRow.session_key == session.key, CallRow.session_id == session.session_id)
    run = inbox.live_run(db, session.key)
    waiting = sum(row.kind == "message" for row in inbox.in_state(db, session.key, "pending"))
    state = "idle"
    if run:
        state = "waiting for other work" if run.state == "parked" else f"running step {run.steps + 1}"
    lines = [
        f"Agent: `{session.agent_id}`",
        f"Session: `{session.key}`",
        f"Model: `{model}`" + (f", thinking `{ctx.thinking}`" if ctx.thinking else ""),
        f"Context: {context}" + (f" ({session.context_tokens / window:.0%})" if window else ""),
        f"Compactions: {session.compactions}",
        f"Cost: {spend.cost_text} for {spend.tokens:,} tokens ({spend.cached_tokens:,} cached) in this conversation",
        f"State: {state}" + (f", {waiting} waiting" if waiting else ""),
    ]
    return "\n".join(f"- {line}" for line in lines)


def whoami(ctx: CommandContext) -> str:
    row = ctx.row
    lines = [f"You: `{row.sender}`", f"Role: {row.role}", f"Channel: `{row.channel}`", f"Chat: `{row.chat}`"]
    if row.thread:
        lines.append(f"Thread: `{row.thread}`")
    return "\n".join(f"- {line}" for line in lines)


def tools(ctx: CommandContext) -> str:
    toolset = own_tools(RunContext(LiveConfig(ctx.config), ctx.session, RunRow.of(ctx.row.envelope, session_id="")))
    actions = {f"`{name}`": toolset.verdict(tool).action for name, tool in toolset.tools.items()}
    free, asking = ([name for name, action in actions.items() if action == wanted] for wanted in ("allow", "ask"))
    lines = [f"Tools of `{ctx.agent.id}`: {', '.join(free) or 'none'}"]
    lines += [f"With the owner's approval: {', '.join(asking)}"] if asking else []
    servers = ctx.config.servers_of(ctx.agent)
    lines += [f"Connectors, as far as the tool settings allow: {', '.join(servers)}"] if servers else []
    return "\n\n".join(lines)


def list_skills(ctx: CommandContext) -> str:
    library = skills.installed(ctx.agent, home_of(ctx.config, ctx.agent, ctx.session.audience))
    lines = [f"- {ctx.format_command(skill.name)}: {skill.description[:200]}" for skill in library.skills.values()]
    lines += [
        f"- {ctx.format_command(command_prefix(ctx.config, server))}: List the prompts of the MCP server `{server}`"
        for server in ctx.config.servers_of(ctx.agent)
    ]
    lines += [f"- Skipped: {problem}" for problem in library.problems]
    return "\n".join(lines) or f"`{ctx.agent.id}` has no skills."


def spent(ctx: CommandContext) -> str:
    db, row, text = ctx.db, ctx.row, ctx.arguments or str(spending.DEFAULT_DAYS)
    if not (text.isascii() and text.isdigit() and len(text) < 5 and 1 <= int(text) <= spending.MAX_DAYS):
        return f"Give a number of days, as in {ctx.format_command('usage', '30')}."
    lines = [
        f"Usage {'here ' if ctx.audience_shown else ''}over {'today' if text == '1' else f'the last {text} days'}:"
    ]
    for name, rows in spending.by_grouping(db, ctx.config, int(text), ctx.audience_shown).items():
        if not rows:
            lines.append("none.")
            break
        lines += ["", f"**By {name}**", ""]
        lines += [f"- `{key}`: {spend.cost_text}, {spend.tokens:,} tokens" for key, spend in rows[:_MAX_USAGE_ROWS]]
        lines += [f"- and {len(rows) - _MAX_USAGE_ROWS} more"] if len(rows) > _MAX_USAGE_ROWS else []
    if ctx.audience_shown is None:
        for budget in budgets.daily_budgets(ctx.config, ctx.agent, row.sender, is_guest=False):
            lines += ["", f"Today, {budget.whose}: ${usage.spend(db, *budget.calls).cost:.4f} of ${budget.usd:g}"]
    return "\n".join(lines)
