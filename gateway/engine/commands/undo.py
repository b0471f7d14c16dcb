"""/undo and /retry."""

from gateway.agent.models import tokens
from gateway.agent.models.entries import AssistantMessage, ToolResult
from gateway.agent.prompt import stamp
from gateway.engine.commands.command import CommandContext
from gateway.sessions.context import undo as exchanges
from gateway.sessions.context.undo import Exchange
from gateway.tools.registry import TOOLS

_QUOTED_TOKENS = 15


def undo(ctx: CommandContext) -> str:
    if isinstance(exchange := _last_exchange(ctx, "undo"), str):
        return exchange
    request = exchanges.request_of(ctx.db, ctx.session, exchange)
    exchanges.take_back(ctx.db, ctx.session, exchange)
    exchanges.keep_overheard(ctx.db, ctx.session, request)
    words = tokens.clipped(" ".join(request.content.split()), _QUOTED_TOKENS)
    tools = _tools_that_acted(exchange)
    stays = f" What I did with {tools} is not undone: ask me to reverse it." if tools else ""
    return f"Undone: “{words}” and its answer are out of my view.{stays}"


def retry(ctx: CommandContext) -> str | None:
    """Turn the command's own row into the request, which so keeps its place among the messages that wait."""
    if isinstance(exchange := _last_exchange(ctx, "retry"), str):
        return exchange
    row, request = ctx.row, exchanges.request_of(ctx.db, ctx.session, exchange)
    exchanges.take_back(ctx.db, ctx.session, exchange)
    if (run := exchange.run) and row.in_group and run.sender != row.sender:  # a guest's words get no owner's rights
        row.sender, row.role, row.origin = run.sender, run.role, run.origin
    role = "bot" if row.origin and row.origin.author.is_bot else row.role
    preface = [stamp(row.created_at.astimezone(ctx.config.zone), request.name or "", role), request.preface]
    if tools := _tools_that_acted(exchange):
        preface.append(f"[An earlier try at this used {tools}, and that still holds. Check before you repeat it.]")
        row.footer = f"What the earlier try did with {tools} was not undone."
    changes = {"preface": "\n".join(filter(None, preface)), "sent_at": row.created_at}
    row.kind, row.message = "message", request.model_copy(update=changes)
    row.attachments = tuple(file for asked in exchange.asked if asked.kind == "message" for file in asked.attachments)
    return None


def _last_exchange(ctx: CommandContext, verb: str) -> Exchange | str:
    """The exchange to act on, or why there is none."""
    if (exchange := exchanges.last_exchange(ctx.db, ctx.session)) is None:
        return f"There is nothing to {verb} in this conversation."
    if ctx.row.is_guest_among_others and not (exchange.run and ctx.row.may_change(exchange.run)):
        return f"The last request here was somebody else's. Only they or the owner can {verb} it."
    return exchange


def _tools_that_acted(exchange: Exchange) -> str:
    """Name the tools that did more than look something up. A call that failed may have done half of its work."""
    entries = [row.entry for row in exchange.rows]
    answered = {entry.call_id for entry in entries if isinstance(entry, ToolResult)}
    calls = (call for entry in entries if isinstance(entry, AssistantMessage) for call in entry.calls)
    ran = (call for call in calls if call.id in answered and not call.problem)
    acted = (call.name for call in ran if not (call.name in TOOLS and TOOLS[call.name].only_looks_up(call.arguments)))
    return ", ".join(f"`{name}`" for name in dict.fromkeys(acted))
