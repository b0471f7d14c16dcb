import pytest

from gateway.agent.models.entries import ToolResult, ToolSchema, UserMessage
from gateway.agent.models.protocol import ModelError, Request

READ = ToolSchema(name="read", description="Read a file.", parameters={"type": "object", "properties": {}})
HELLO = UserMessage(content="hello")


def request(*messages, tools=(READ,), **options):
    return Request("Be brief.", messages or (HELLO,), tools, **options)


def ignore(text):
    pass


async def ask(model, *messages, **options):
    return await model.complete(request(*messages, **options), ignore)


async def failure_of(awaitable):
    with pytest.raises(ModelError) as caught:
        await awaitable
    return caught.value


def results(reply, content="done"):
    return [ToolResult(call_id=call.id, name=call.name, content=content) for call in reply.calls]
