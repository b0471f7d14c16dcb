"""Keeps a run's context within its model's window."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from gateway.agent.models import tokens
from gateway.agent.models.entries import AssistantMessage, Compaction, Entry, Flush, Message, ToolResult, UserMessage
from gateway.agent.models.protocol import ModelError, Request
from gateway.agent.prompt import build_request, latest_header, messages_of, prompt_beside
from gateway.agent.sizes import Measure, Sizes, measure
from gateway.agent.tool import ToolError
from gateway.backends.workspace.disk import Workspace
from gateway.sessions.context import carried, cuts, forget, history, old_images
from gateway.sessions.context.flush import MemoryFlush
from gateway.sessions.context.handoff import writer
from gateway.sessions.context.side_calls import SideCalls
from gateway.sessions.runs.budgets import BudgetReached
from gateway.sessions.runs.journal import StoredJournal
from gateway.sessions.runs.meter import Meter
from gateway.sessions.runs.run_context import RunContext
from gateway.store.database import Db
from gateway.store.tables import RunRow, SessionRow

log = logging.getLogger(__name__)

_PROMPT = prompt_beside(__file__, "summary")
_MAX_PASSES_WITHOUT_PROGRESS = 3
_REQUEST_TOKENS = 300
_MAX_MEASURED_AT_ONCE = 1000


def live_tag(run_id: str) -> str:
    """Return the tag of the messages that a run is answering."""
    return f"request:{run_id}"


class Compactor:
    """Compacts a run's context to fit the model's window. The model's facts must be loaded first."""

    def __init__(self, journal: StoredJournal, meter: Meter, workspace: Workspace, flush: MemoryFlush) -> None:
        self._caller = meter.caller
        self._journal = journal
        self._meter = meter
        self._workspace = workspace
        self._memory_flush = flush
        self._window = meter.window
        self._overflows = self._failures = 0

    def _sizes(self, now: Measure) -> Sizes:
        return Sizes(self._caller.agent.compaction, self._window, now.header)

    def _space(self, now: Measure) -> cuts.Space:
        sizes = self._sizes(now)
        amounts = (sizes.limit - sizes.header, sizes.room, sizes.keep, sizes.summary)
        return cuts.Space(*(int(amount / now.scale) for amount in amounts))

    def _live(self, view: Sequence[Message]) -> cuts.IsLive:
        """Return a test for the messages that must stay: the run's request and each world's latest state."""
        tags = [message.tag for message in view if isinstance(message, UserMessage)]
        kept = {live_tag(self._caller.run.id), *{tag.partition("@")[0]: tag for tag in tags if "@" in tag}.values()}
        return lambda message: isinstance(message, UserMessage) and message.tag in kept

    async def ask(self, call: Callable[[Request], Awaitable[AssistantMessage]]) -> AssistantMessage:
        """Make the model call, flushing and compacting first as needed, and again if the size is refused."""
        self._overflows = self._failures = 0
        while True:
            try:
                return await call(await self.request())
            except ModelError as error:
                if error.kind != "overflow" or not await self._recover_from_overflow():
                    raise

    async def request(self) -> Request:
        """Build the next model request, after any memory flush and compaction that it needs."""
        entries = self._journal.entries
        for needle in self._journal.to_forget:
            await self._forget(needle)
        if trimmed := old_images.view_without(entries):
            await self._journal.commit(lambda *_: trimmed)
        now = await _measured(entries)
        sizes = self._sizes(now)
        self._workspace.page_chars = min(self._workspace.page_chars, sizes.page_chars)
        self._workspace.whole_chars = sizes.whole_chars
        if purpose := _handoff_asked_for(entries):
            await self.compact(purpose=purpose)
        elif sizes.settings.enabled and now.total > sizes.flush_at:
            if now.header >= sizes.limit:
                raise ModelError("rejected", _too_small(self._caller, now))
            await self._flush(now)
            if now.total > sizes.limit or (now.total > sizes.threshold and self._is_worth_compacting(now)):
                await self.compact()
        else:
            return replace(build_request(entries), known_tokens=now.total)
        return replace(build_request(entries), known_tokens=(await _measured(entries)).total)

    async def _forget(self, needle: str) -> None:
        await self._journal.commit(lambda *_: forget.view_without(self._journal.entries, needle))

    def _is_worth_compacting(self, now: Measure) -> bool:
        """Whether compacting frees enough. A request that alone passes the threshold must not cause it each step."""
        view = messages_of(self._journal.entries)
        is_live, space = self._live(view), self._space(now)
        live = cuts.size_of(list(filter(is_live, view)))
        return live < space.room // 4 or cuts.size_of(view) - live > min(
            space.room, space.summary + 1.2 * space.keep + space.room // 6
        )

    async def _recover_from_overflow(self) -> bool:
        """Compact after the provider refused a request as too large. False if it can't be made smaller."""
        # The refusal may have told the client of a smaller window.
        self._window = min(filter(None, (self._window, self._meter.window)), default=None)
        while self._caller.agent.compaction.enabled and self._failures < _MAX_PASSES_WITHOUT_PROGRESS:
            now, before = measure(self._journal.entries), cuts.size_of(messages_of(self._journal.entries))
            if self._overflows:  # the window is not what it was said to be
                self._window = max(now.header * 5 // 4, int(0.7 * min(now.total, self._window or now.total)))
            self._overflows += 1
            await self.compact(summarise=True)
            if cuts.size_of(messages_of(self._journal.entries)) < before:
                return True
            self._failures += 1
        return False

    async def _flush(self, now: Measure) -> None:
        entries = self._journal.entries
        if not self._memory_flush.is_wanted or any(isinstance(entry, Flush) for entry in entries):
            return
        view = messages_of(entries)
        is_live = self._live(view)
        if all(is_live(message) or history.is_summary(message) for message in view):
            return
        fitted = await asyncio.to_thread(cuts.with_request_fitted, view, is_live, self._space(now))
        raw = [message for message in fitted.kept if not history.is_summary(message)]
        await self._memory_flush.run(SideCalls(self._meter, now.scale), raw)
        await self._journal.append(Flush())

    async def compact(self, *, focus: str = "", purpose: str = "", summarise: bool = False) -> Compaction | None:
        """Trim or summarise the context, as a handoff if `purpose` is given. None if there was nothing to remove."""
        entries = self._journal.entries
        now, view, last = await _measured(entries), messages_of(entries), history.last_compaction(entries)
        space = replace(self._space(now), keep=0) if purpose else self._space(now)
        is_live = self._live(view)
        cut = await asyncio.to_thread(cuts.plan, view, is_live, space, summarise=summarise or bool(purpose))
        # The summary alone is written again only if it has to shrink, as it may after a change of model.
        too_large = cuts.size_of(cut.old) > space.summary and cuts.size_of([*cut.old, *cut.kept]) > space.limit
        rewrite = purpose or too_large or not all(map(history.is_summary, cut.old))
        if not rewrite and [*cut.old, *cut.kept] == view:
            return None
        await self._flush(now)
        await self._save(cut)
        read, written = history.files_touched(entries)
        draft = Compaction(how="trim", summary=last.summary, files_read=read, files_written=written, scale=now.scale)
        if rewrite:
            old = [_clipped(m) if is_live(m) else m for m in cut.passed if not history.is_summary(m)]
            draft = await self._summarised(draft, old, space, focus, purpose)
        elif cut.old:
            draft = draft.model_copy(update={"how": "summary"})

        def step(db: Db, session: SessionRow, _run: RunRow) -> list[Entry]:
            kept = [message for message in cut.kept if draft.how == "trim" or not history.is_summary(message)]
            if draft.how != "trim":
                lists = {**carried.open_work(db, session), "Files written": written, "Files read": read}
                facts = carried.facts(lists, space.summary // 3)
                kept.insert(0, carried.summary_message(draft.summary, facts, space.summary))
            compaction = draft.model_copy(update={"kept": tuple(kept)})
            header = [each] if (each := latest_header(entries)) else []
            return [compaction.model_copy(update={"tokens": measure([compaction, *header]).total}), *header]

        await self._journal.commit(step)
        log.info("%s: compacted by %s from %s tokens", self._caller.session.key, draft.how, now.total)
        return history.last_compaction(entries)

    async def _summarised(
        self, draft: Compaction, old: Sequence[Message], space: cuts.Space, focus: str, purpose: str
    ) -> Compaction:
        calls, limit = SideCalls(self._meter, draft.scale), space.summary * 2 // 3
        how, opening = "handoff" if purpose else "summary", f"Purpose: {purpose}\n\n" if purpose else ""
        try:
            if purpose:
                text = await writer.write(calls, purpose, draft.summary, old, limit)
            else:
                prompt = f"{_PROMPT}\nThe person asks you to focus on: {focus}" if focus else _PROMPT
                text = await calls.condense(prompt, draft.summary, await asyncio.to_thread(history.as_text, old), limit)
        except (ModelError, BudgetReached) as error:
            # Once pieces have been paid for, every later message would pay for them again and get no further.
            if isinstance(error, BudgetReached) and not calls.answered:
                raise
            log.warning("%s: no summary, so a digest takes its place: %s", self._caller.session.key, error)
            how, text = "digest", history.digest(draft.summary, old, space.summary - carried.WORDING_TOKENS)
        return draft.model_copy(update={"how": how, "summary": opening + text})

    async def _save(self, cut: cuts.Cut) -> None:
        for path, text in cut.files.items():
            try:
                await self._workspace.save(path, text.encode())
            except ToolError as error:  # the transcript still has it
                log.warning("%s: %s could not be saved: %s", self._caller.session.key, path, error)


async def _measured(entries: Sequence[Entry]) -> Measure:
    """Thousands of entries would hold up the event loop, and a few take less time than the way to a thread."""
    return measure(entries) if len(entries) <= _MAX_MEASURED_AT_ONCE else await asyncio.to_thread(measure, entries)


def _clipped(request: Message) -> Message:
    """Clip the live request for the summariser, which needs it only to know what the work was for."""
    short = tokens.clipped(request.content, _REQUEST_TOKENS)
    return request.model_copy(update={"content": short, "preface": "", "attached": ""})


def _handoff_asked_for(entries: Sequence[Entry]) -> str:
    for entry in reversed(entries):
        if isinstance(entry, ToolResult) and entry.compact_for:
            return entry.compact_for
        if isinstance(entry, AssistantMessage):
            break
    return ""


def _too_small(caller: RunContext, now: Measure) -> str:
    return (
        f"The instructions, pins and tools of `{caller.agent.id}` take {now.header:,} tokens, which leaves no room in "
        f"the window of {caller.models[0]}. Shorten them, allow fewer tools, or use a larger model."
    )
