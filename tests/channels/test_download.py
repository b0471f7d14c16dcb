"""Where downloads may go, and what is peculiar to one platform's. The rest is in test_contract.py."""

import pytest

from channels.download import FileHosts
from channels.errors import Refused
from channels.types import MenuItem
from tests.loopback.discord import Discord
from tests.loopback.host import RecordingHost, running
from tests.loopback.slack import Slack

FILE = ("notes.txt", b"some notes")


@pytest.mark.parametrize(
    ("url", "trusted"),
    [
        ("https://files.chat.test/a", True),
        ("https://FILES.chat.test:443/a", True),
        ("http://proxy.test:8080/a", True),
        ("http://proxy.test:8081/a", False),
        ("http://files.chat.test/a", False),
        ("https://files.chat.test:8443/a", False),
        ("https://notchat.test/a", False),
        ("https://files.chat.test.other.test/a", False),
        ("https://files.chat.test@other.test/a", False),
        ("", False),
    ],
)
def test_only_the_platforms_hosts_are_trusted(url, trusted):
    assert FileHosts("Chat", "http://proxy.test:8080/api/", ("chat.test",)).include(url) == trusted


async def attached(platform, host, file=FILE):
    ada = platform.person("Ada")
    await platform.say(platform.dm(ada), ada, file[0], attach=file)
    return (await host.wait_for(file[0])).attachments[0]


async def test_slacks_token_goes_to_no_other_server():
    async with Slack() as slack, Slack() as other, running(slack.adapter("main"), host := RecordingHost()) as channel:
        slack.files_url, other.bot_token = other.url, slack.bot_token
        with pytest.raises(Refused, match="not kept on Slack's own servers"):
            await channel.download(await attached(slack, host), 100)
        assert other.downloads == []


async def test_slacks_sign_in_page_is_not_taken_for_the_file():
    async with Slack() as slack, running(slack.adapter("main"), host := RecordingHost()) as channel:
        page = await attached(slack, host, ("page.html", b"<p>Hello</p>"))
        assert await channel.download(page, 100) == b"<p>Hello</p>"
        slack.asks_to_sign_in = True
        with pytest.raises(Refused, match="sign-in page"):
            await channel.download(page, 100)
        slack.scopes.remove("files:read")
        with pytest.raises(Refused, match="files:read"):
            await channel.download(page, 100)


async def test_discords_expired_link_is_renewed_while_its_message_lasts():
    async with Discord() as discord, running(discord.adapter("main"), host := RecordingHost()) as channel:
        attachment = await attached(discord, host)
        discord.expire_links()
        assert await channel.download(attachment, 100) == FILE[1]
        assert [headers.get("Authorization") for headers in discord.downloads] == [None]
        discord.history[attachment.message[0]].clear()
        with pytest.raises(Refused, match="deleted"):
            await channel.download(attachment, 100)


async def test_a_discord_slash_commands_link_cannot_be_renewed():
    host = RecordingHost()
    host.menu = (MenuItem("pickup", "Go on from a handoff", takes_file=True),)
    async with Discord() as discord, running(discord.adapter("main"), host) as channel:
        ada = discord.person("Ada")
        await discord.command(discord.dm(ada), ada, "pickup", attach=FILE)
        command = await host.wait_for("/pickup")
        assert (command.text, command.message_id) == ("/pickup", None)
        discord.expire_links()
        with pytest.raises(Refused, match="expired, so send it again"):
            await channel.download(command.attachments[0], 100)
