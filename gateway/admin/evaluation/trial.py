"""Takes a model through the generated conversation, and asks it for what was planted."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from random import Random

from gateway.admin.evaluation import conversation
from gateway.admin.evaluation.conversation import Kind, Plant
from gateway.admin.evaluation.stage import Chat
from gateway.agent.models.entries import Compaction, UserMessage
from gateway.agent.models.protocol import ModelError
from gateway.agent.prompt import messages_of
from gateway.agent.sizes import Sizes, measure
from gateway.config import Config
from gateway.engine.runner.runner import Runner
from gateway.sessions.runs import run_rows
from gateway.store import pins, usage
from gateway.store.database import Store
from gateway.tools.handoff import handoff_writer

_MIN_COMPACTIONS = 2
_ANSWER_TOKENS = 4000
_PURPOSE = "Take over as Sam's assistant: answer Sam's questions about the files, and keep to Sam's rules."


class TooSmall(Exception):
    """The window can't hold the instructions and what is planted."""


@dataclass(frozen=True)
class Answer:
    stage: str
    kind: Kind
    question: str
    expected: str
    reply: str
    right: bool
    present: bool
    """Whether the request held what was expected. If so, the summary and recall are not to blame."""


@dataclass(frozen=True)
class Result:
    turns: int
    compactions: dict[str, int]
    """How many compactions there were of each kind."""
    answers: list[Answer]
    spend: usage.Spend


class Trial:
    """One evaluation of a model. `run` raises `ModelError`, `BudgetReached` or `TooSmall`."""

    def __init__(
        self, config: Config, store: Store, runner: Runner, facts: int, seed: int, report: Callable[[str], None]
    ) -> None:
        self._open = partial(Chat.open, config, store, runner)
        self._rng = Random(seed)
        self._planted = conversation.plants(self._rng, facts)
        self._report = report
        self._answers: list[Answer] = []

    async def run(self) -> Result:
        await self._ask(await self._short_chat(), "in view")
        if not any(answer.reply.strip() for answer in self._answers):
            raise ModelError("rejected", "All its answers were empty. If it thinks first, try a larger --window.")
        self._report("Talking until everything planted has been compacted…")
        chat = await self._long_chat()
        await self._ask(chat, "compacted")
        await self._ask(chat, "compacted, with recall", with_recall=True)
        self._report("Writing a handoff…")
        await self._ask(await self._picked_up_from(chat), "handed off")
        entries = chat.journal.run_entries
        return Result(
            sum(isinstance(entry, UserMessage) for entry in entries),
            dict(Counter(entry.how for entry in entries if isinstance(entry, Compaction))),
            self._answers,
            await chat.store.read(usage.spend),
        )

    @staticmethod
    async def _plant(chat: Chat, plant: Plant) -> None:
        if plant.kind == "pins":
            await chat.store.write(pins.add, chat.caller.session, chat.caller.run, plant.said)
            await chat.update_prompt()
        else:
            await chat.add((plant.said, "Understood."))

    async def _short_chat(self) -> Chat:
        """Open a chat with only the plants, which shows what the model can do when nothing is lost."""
        chat = await self._open("short")
        await chat.update_prompt()
        for plant in self._planted:
            await self._plant(chat, plant)
        if (size := measure(chat.journal.entries).total) > (limit := _sizes(chat).flush_at):
            raise TooSmall(
                f"The instructions and what is planted take {size:,} tokens, and there is room for {limit:,}. "
                "Use fewer --facts or a larger --window."
            )
        return chat

    async def _long_chat(self) -> Chat:
        chat = await self._open("long")
        await chat.update_prompt()
        for step in conversation.opening(self._rng, self._planted, _sizes(chat).room):
            await (self._plant(chat, step) if isinstance(step, Plant) else chat.add(step))
            await chat.run.compactor.request()
        while not self._is_compacted(chat):
            await chat.add(conversation.small_talk(self._rng))
            await chat.run.compactor.request()
        await chat.update_prompt()  # which indexes what the flushes have saved
        return chat

    def _is_compacted(self, chat: Chat) -> bool:
        in_view = {message.content for message in messages_of(chat.journal.entries)}
        count = sum(isinstance(entry, Compaction) for entry in chat.journal.run_entries)
        return count >= _MIN_COMPACTIONS and in_view.isdisjoint(plant.said for plant in self._planted)

    async def _picked_up_from(self, chat: Chat) -> Chat:
        """Open a session that has the chat's handoff document, and neither its pins nor its past."""
        row = await handoff_writer(chat.context).write(chat.journal.entries, _PURPOSE, "handoff.md")
        await chat.store.write(lambda db: db.add(row))
        reader = await self._open("reader", row.id)
        await reader.run.session_commands().pickup()
        # Take the command's inbox row, so that its argument is not shown to the model as a message.
        await reader.store.write(run_rows.take, reader.caller.run)
        await reader.update_prompt()
        return reader

    async def _ask(self, chat: Chat, stage: str, *, with_recall: bool = False) -> None:
        self._report(f"Asking {len(self._planted)} questions: {stage}…")
        meter = chat.context.meter
        limit = min(_ANSWER_TOKENS, (meter.window or 0) // 8)
        for plant in self._planted:
            request = replace(await chat.request(plant.question, with_recall=with_recall), max_output_tokens=limit)
            reply = (await meter.ask(request, may_be_empty=True)).content
            texts = [m.prompt_text if isinstance(m, UserMessage) else m.content for m in request.messages]
            present = plant.is_in("\n".join([request.system, *texts]))
            right = conversation.is_right(reply, plant, self._planted)
            self._answers.append(Answer(stage, plant.kind, plant.question, plant.answer, reply, right, present))


def _sizes(chat: Chat) -> Sizes:
    return Sizes(chat.caller.agent.compaction, chat.context.meter.window, measure(chat.journal.entries).header)
