"""Side calls: model calls about a conversation, such as for a summary, that are not added to it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from gateway.agent.models import tokens
from gateway.agent.models.entries import AssistantMessage, ToolSchema, UserMessage
from gateway.agent.models.protocol import ModelError, Request
from gateway.agent.prompt import as_data
from gateway.agent.silence import without_silence
from gateway.sessions.runs.meter import Meter

_SMALL_WINDOW = 64_000
_MIN_PIECE_TOKENS = 200
_BE_BRIEF = "Your last try was cut off before its end. Write half as much."


async def whole_text(ask: Callable[[str], Awaitable[AssistantMessage]], system: str) -> str:
    """Ask with a system prompt, and once more if the answer is cut. Raises `ModelError` unless a whole text comes."""
    reply = await ask(system)
    if reply.cut and (reply := await ask(f"{system}\n{_BE_BRIEF}")).cut:
        raise ModelError("rejected", "The model's answer was cut off twice.")
    if not (text := without_silence(reply.content).strip()):
        raise ModelError("rejected", "The model gave an empty answer.")
    return text


class SideCalls:
    def __init__(self, meter: Meter, scale: float = 1) -> None:
        self._meter, caller = meter, meter.caller
        self._scale = scale
        self.answered = 0
        own = caller.agent.compaction.model
        self._models = list(dict.fromkeys([own, *caller.agent.fallbacks])) if own else caller.models

    async def window(self) -> int:
        catalog = self._meter.catalog
        await catalog.prepare(self._models[:1])
        known = catalog.get(self._models[0]).facts.context_window
        return known or self._meter.caller.agent.compaction.smart_zone_tokens

    async def ask(self, system: str, text: str, tools: Sequence[ToolSchema] = ()) -> AssistantMessage:
        window = await self.window()
        # A small model would write until its window is full; a large one needs room to think.
        limit = window // 4 if window < _SMALL_WINDOW else None
        request = Request(system, [UserMessage(content=text)], tools, limit)
        reply = await self._meter.ask(request, models=self._models, may_be_empty=bool(tools))
        self.answered += 1
        return reply

    async def text(self, system: str, text: str) -> str:
        return await whole_text(lambda prompt: self.ask(prompt, text), system)

    async def in_pieces(self, history: str, extra_tokens: int, read: Callable[[str], Awaitable[None]]) -> None:
        """Call `read` with each piece of the history, marked as data and sized to leave room for `extra_tokens`."""
        size = max(_MIN_PIECE_TOKENS, int(0.65 * await self.window() / self._scale) - extra_tokens)
        while history:
            piece = await asyncio.to_thread(tokens.head, history, size)
            if piece != history and (line_end := piece.rfind("\n", len(piece) // 2)) > 0:
                piece = piece[: line_end + 1]
            try:
                await read(as_data("the conversation", piece))
            except ModelError as error:
                size = tokens.of_text(piece) // 2
                if error.kind != "overflow" or size < _MIN_PIECE_TOKENS:
                    raise
            else:
                history = history[len(piece) :]

    async def condense(self, system: str, so_far: str, history: str, max_tokens: int) -> str:
        """Summarise the history piece by piece, starting from `so_far`. `{words}` in `system` becomes the length."""
        max_tokens = min(max_tokens, int(await self.window() / 5 / self._scale))
        system = system.replace("{words}", str(max_tokens // 2))
        if tokens.of_text(so_far) > max_tokens:  # it is read with the history, so that its end is not lost
            so_far, history = "", f"{so_far}\n{history}"

        async def read(piece: str) -> None:
            nonlocal so_far
            earlier = as_data("what you wrote about the conversation before this", tokens.clipped(so_far, max_tokens))
            so_far = await self.text(system, f"{earlier}\n{piece}" if so_far else piece)

        await self.in_pieces(history or "(nothing new)", tokens.of_text(system) + max_tokens, read)
        return tokens.clipped(so_far, max_tokens)
