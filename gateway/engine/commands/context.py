"""Commands about what the agent has in view, and what it remembers."""

from datetime import timedelta

from channels.types import Button
from gateway.agent.models import tokens
from gateway.agent.prompt import latest_header, messages_of
from gateway.backends.workspace import memory
from gateway.engine.commands.command import Answer, Asked
from gateway.engine.commands.control import chosen_model
from gateway.engine.runner import prompt_builder
from gateway.routing.formatting import counted
from gateway.sessions.context import forget as forgetting
from gateway.sessions.context import history
from gateway.sessions.context.sizes import Sizes, measure
from gateway.sessions.runs.run_context import folders_of
from gateway.store import forgotten, pins, transcript
from gateway.store.forgotten import ForgetRow
from gateway.util.clock import now

_MEMORY_CHARS = 3000
_CONFIRM_WITHIN = timedelta(minutes=10)


def compact(asked: Asked) -> None:
    asked.start_chore("compact", asked.arguments)


def context(asked: Asked) -> str:
    session, entries = asked.session, transcript.conversation(asked.db, asked.session)
    window = asked.services.models.get(chosen_model(asked.db, session) or asked.agent.model).facts.context_window
    size, header, view = measure(entries), latest_header(entries), messages_of(entries)
    sizes, system = Sizes(asked.agent.compaction, window, size.header), tokens.of_text(header.system) if header else 0
    parts = {
        "Instructions, pins and memory": system,
        f"Schemas of {counted(len(header.tools) if header else 0, 'tool')}": tokens.of_header(header) - system
        if header
        else 0,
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
            distance if sizes.settings.enabled else f"Compaction is off, apart from {asked.spell('compact')}.",
            *_memory_left_out(asked, Sizes(asked.agent.compaction, window)),
        ]
    )


def _memory_left_out(asked: Asked, sizes: Sizes) -> list[str]:
    text = memory.read(folders_of(asked.config, asked.session).memory, memory.MAIN_FILE).strip()
    size, limit = tokens.of_text(text), sizes.extra(prompt_builder.MEMORY_TOKENS)
    if size <= limit or asked.session.is_side:
        return []
    return [
        "",
        f"{memory.MAIN_FILE} has {size:,} tokens, which is over its limit of {limit:,}. Its oldest lines, at the top, "
        "are cut and left out of the prompt. Search still finds them.",
    ]


def pin(asked: Asked) -> str:
    if not asked.arguments:
        return f"Give the rule, as in {asked.spell('pin', 'Ask before you delete anything')}."
    return pins.add(asked.db, asked.session, asked.row, asked.services.redact(asked.arguments)) or "Pinned."


def list_pins(asked: Asked) -> str:
    rules = pins.in_force(asked.db, asked.session)
    return "\n".join(f"{number}. {rule.text}" for number, rule in enumerate(rules, 1)) or "Nothing is pinned."


def unpin(asked: Asked) -> str:
    if asked.row.role == "guest" and asked.row.in_group:
        return "Only the owner can change a group's pins."
    rules, wanted = pins.in_force(asked.db, asked.session), asked.arguments.casefold()
    chosen = [rule for number, rule in enumerate(rules, 1) if wanted in (str(number), "all", rule.text.casefold())]
    if wanted and not chosen and not wanted.isdigit():
        chosen = [rule for rule in rules if wanted in rule.text.casefold()]
    if not chosen or (len(chosen) > 1 and wanted != "all"):
        return (
            f"Say which, by its number or its words, or `all`.\n\n{list_pins(asked)}" if rules else "Nothing is pinned."
        )
    if asked.row.role == "guest" and any(rule.sender != asked.row.sender for rule in chosen):
        return "Only the owner can remove a pin of somebody else's."
    for rule in chosen:
        asked.db.delete(rule)
    return f"Unpinned: {chosen[0].text}" if len(chosen) == 1 else f"Removed {len(chosen)} pins."


def show_memory(asked: Asked) -> str:
    folder = folders_of(asked.config, asked.session).memory
    names = sorted(memory.stamps(folder), key=lambda name: (name == memory.MAIN_FILE, name), reverse=True)
    if asked.arguments:
        names = [name for name in names if asked.arguments in (name, name.removesuffix(".md"))]
    parts, room = [], _MEMORY_CHARS * (4 if asked.arguments else 1)
    while names and room > 0:
        text = asked.services.redact(memory.read(folder, name := names.pop(0))).strip()
        share = min(room, _MEMORY_CHARS // 2) if names else room
        parts.append(f"**{name}**\n\n{text[:share]}{' […]' if len(text) > share else ''}")
        room -= min(len(text), share) + 50
    if names:
        parts.append(
            f"And {counted(len(names), 'older file')}, such as {asked.spell('memory', names[0].removesuffix('.md'))}."
        )
    if parts and asked.session.audience == "owner":
        parts.append(f"You can edit these files in `{folder}`.")
    return "\n\n".join(parts) or ("There is no such memory file." if asked.arguments else "Memory is empty.")


def forget(asked: Asked) -> str | Answer | None:
    db, me, text = asked.db, asked.row, " ".join(asked.arguments.splitlines())
    request = forgotten.unconfirmed(db, me.audience, me.sender)
    if text.split()[:1] == ["confirm"] and len(text.split()) <= 2:
        if (
            request is None
            or text not in ("confirm", f"confirm {request.id}")
            or now() - request.asked_at > _CONFIRM_WITHIN
        ):
            return f"Nothing of yours is waiting for that. Start with {asked.spell('forget', 'TEXT')}."
        forgetting.begin(db, asked.config, asked.session, me, request)
        return None
    if len(text) < 2:
        return f"Give the words to forget, as in {asked.spell('forget', 'locker code')}."
    if request:
        db.delete(request)
    counts = forgetting.count_matches(db, asked.config, me.audience, text)
    db.add(request := ForgetRow(audience=me.audience, sender=me.sender, text=text))
    found = " and ".join(counted(count, what) for what, count in counts.items() if count or what == "passage")
    return Answer(
        f"That is in {found}. Every line that has it will leave memory, search, later requests, handoffs, and this "
        "chat's attachments and private files. A PDF, picture, archive or git history there that has it is deleted. "
        f"The raw transcript remains on the gateway's disk. To go ahead: {asked.spell('forget', 'confirm')}",
        (Button("Forget it", f"/forget confirm {request.id}"),),
    )
