"""Commands about the model's context, pinned rules and memory."""

from datetime import timedelta

from channels.types import Button
from gateway.agent.models import tokens
from gateway.agent.prompt import latest_header, messages_of
from gateway.agent.sizes import MEMORY_TOKENS, Sizes, measure
from gateway.backends.workspace import memory
from gateway.engine.commands.command import Answer, CommandContext
from gateway.routing.formatting import counted
from gateway.sessions.context import forget as forgetting
from gateway.sessions.context import history
from gateway.sessions.runs.run_context import folders_of
from gateway.store import forgotten, pins, transcript
from gateway.store.forgotten import ForgetRow
from gateway.util.clock import now
from gateway.util.text import well_formed

_MAX_MEMORY_CHARS = 3000
_CONFIRM_WITHIN = timedelta(minutes=10)


def compact(ctx: CommandContext) -> None:
    ctx.start_run("compact", ctx.arguments)


def context(ctx: CommandContext) -> str:
    entries = transcript.conversation(ctx.db, ctx.session)
    window = ctx.catalog.get(ctx.model).facts.context_window
    size, header, view = measure(entries), latest_header(entries), messages_of(entries)
    sizes, system = Sizes(ctx.agent.compaction, window, size.header), tokens.of_text(header.system) if header else 0
    tools, schemas = (len(header.tools), tokens.of_header(header) - system) if header else (0, 0)
    parts = {
        "Instructions, pins and memory": system,
        f"Schemas of {counted(tools, 'tool')}": schemas,
        "Summary": sum(tokens.of_message(message) for message in view if history.is_summary(message)),
        "Messages": sum(tokens.of_message(m) for m in view if m.kind != "result" and not history.is_summary(m)),
        "Tool output": sum(tokens.of_message(message) for message in view if message.kind == "result"),
    }
    share = size.total / (sum(parts.values()) or 1)
    distance = f"{max(0, sizes.threshold - size.total):,} tokens to the next compaction, at {sizes.threshold:,}."
    return "\n".join(
        [
            f"Context: {size.total:,}{f' of {window:,}' if window else ''} tokens",
            "",
            *(f"- {name}: {round(amount * share):,}" for name, amount in parts.items()),
            "",
            distance if sizes.settings.enabled else f"Compaction is off, apart from {ctx.format_command('compact')}.",
            *_memory_left_out(ctx, Sizes(ctx.agent.compaction, window)),
        ]
    )


def _memory_left_out(ctx: CommandContext, sizes: Sizes) -> list[str]:
    text = memory.read(folders_of(ctx.config, ctx.session).memory, memory.MAIN_FILE).strip()
    size, limit = tokens.of_text(text), sizes.extra(MEMORY_TOKENS)
    if size <= limit or ctx.session.is_side:
        return []
    return [
        "",
        f"{memory.MAIN_FILE} has {size:,} tokens, which is over its limit of {limit:,}. Its oldest lines, at the top, "
        "are cut and left out of the prompt. Search still finds them.",
    ]


def pin(ctx: CommandContext) -> str:
    if not ctx.arguments:
        return f"Give the rule, as in {ctx.format_command('pin', 'Ask before you delete anything')}."
    return pins.add(ctx.db, ctx.session, ctx.row, ctx.redact(ctx.arguments)) or "Pinned."


def list_pins(ctx: CommandContext) -> str:
    rules = pins.in_force(ctx.db, ctx.session)
    return "\n".join(f"{number}. {rule.text}" for number, rule in enumerate(rules, 1)) or "Nothing is pinned."


def unpin(ctx: CommandContext) -> str:
    if ctx.row.is_guest_among_others:
        return "Only the owner can change a group's pins."
    rules, wanted = pins.in_force(ctx.db, ctx.session), ctx.arguments.casefold()
    chosen = [rule for number, rule in enumerate(rules, 1) if wanted in (str(number), "all", rule.text.casefold())]
    if wanted and not chosen and not wanted.isdigit():
        chosen = [rule for rule in rules if wanted in rule.text.casefold()]
    if not chosen or (len(chosen) > 1 and wanted != "all"):
        advice = "Say which, by its number or its words, or `all`.\n\n" if rules else ""
        return advice + list_pins(ctx)
    if not ctx.row.by_admin and any(rule.sender != ctx.row.sender for rule in chosen):
        return "Only the owner can remove a pin of somebody else's."
    for rule in chosen:
        ctx.db.delete(rule)
    return f"Unpinned: {chosen[0].text}" if len(chosen) == 1 else f"Removed {len(chosen)} pins."


def show_memory(ctx: CommandContext) -> str:
    folder = folders_of(ctx.config, ctx.session).memory
    names = sorted(memory.stamps(folder), key=lambda name: (name == memory.MAIN_FILE, name), reverse=True)
    if ctx.arguments:
        names = [name for name in names if ctx.arguments in (name, name.removesuffix(".md"))]
    parts, room = [], _MAX_MEMORY_CHARS * (4 if ctx.arguments else 1)
    while names and room > 0:
        text = ctx.redact(memory.read(folder, name := names.pop(0))).strip()
        share = min(room, _MAX_MEMORY_CHARS // 2) if names else room
        parts.append(f"**{name}**\n\n{'[…] ' if len(text) > share else ''}{text[-share:]}")  # the newest lines
        room -= min(len(text), share) + 50
    if names:
        example = ctx.format_command("memory", names[0].removesuffix(".md"))
        parts.append(f"And {counted(len(names), 'older file')}, such as {example}.")
    if parts and ctx.session.audience == "owner":
        parts.append(f"You can edit these files in `{folder}`.")
    return well_formed("\n\n".join(parts)) or ("There is no such memory file." if ctx.arguments else "Memory is empty.")


def forget(ctx: CommandContext) -> str | Answer | None:
    db, me, text = ctx.db, ctx.row, " ".join(ctx.arguments.splitlines())
    request = forgotten.unconfirmed(db, me.audience, me.sender)
    if text.split()[:1] == ["confirm"] and len(text.split()) <= 2:
        is_meant = request and text in ("confirm", f"confirm {request.id}")
        if not request or not is_meant or now() - request.asked_at > _CONFIRM_WITHIN:
            return f"Nothing of yours is waiting for that. Start with {ctx.format_command('forget', 'TEXT')}."
        forgetting.begin(db, ctx.config, ctx.session, me, request)
        return None
    if len(text) < 2:
        return f"Give the words to forget, as in {ctx.format_command('forget', 'locker code')}."
    if request:
        db.delete(request)
    counts = ctx.looked_up(lambda reading: forgetting.count_matches(reading.db, ctx.config, me.audience, text))
    db.add(request := ForgetRow(audience=me.audience, sender=me.sender, text=text))
    found = " and ".join(counted(count, what) for what, count in counts.items() if count or what == "passage")
    return Answer(
        f"That is in {found}. Every line that has it will leave memory, search, later requests, handoffs, and this "
        "chat's attachments and private files. A PDF, picture, archive or git history there that has it is deleted. "
        "Background commands and open pages are closed. "
        f"The raw transcript remains on the gateway's disk. To go ahead: {ctx.format_command('forget', 'confirm')}",
        (Button("Forget it", f"/forget confirm {request.id}"),),
    )
