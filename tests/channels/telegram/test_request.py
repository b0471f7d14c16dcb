from aiohttp import web
from aiohttp.test_utils import RawTestServer

from channels.telegram.api import Api


async def test_a_name_and_password_in_the_api_url_are_sent_as_basic_authentication():
    seen = []

    async def answer(request):
        seen.append((request.path, request.headers["Authorization"], dict(await request.post())))
        return web.json_response({"ok": True, "result": True})

    async with RawTestServer(answer) as server:
        api = Api("telegram", "1:a", f"http://ada:p%40ss@127.0.0.1:{server.port}", 5)
        async with api.sending() as bot:
            await bot.delete_message("7", 8)
    assert seen == [("/bot1:a/deleteMessage", "Basic YWRhOnBAc3M=", {"chat_id": "7", "message_id": "8"})]
