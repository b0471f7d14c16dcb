import asyncio

from starlette.requests import Request


async def read_body(request: Request, max_bytes: int, seconds: float | None = None) -> bytes | None:
    """Return the body, or None as soon as it is too large. Raises `TimeoutError` or `ClientDisconnect`."""
    body = bytearray()
    async with asyncio.timeout(seconds):
        async for chunk in request.stream():
            body += chunk
            if len(body) > max_bytes:
                return None
    return bytes(body)
