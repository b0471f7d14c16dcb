import pytest

from tests.process.scripts import OPEN, ask, next_reply

MEANT = {
    "/stauts": "status",
    "/stauts of the build": "status",
    "/stat": "status",
    "/thinkk high": "think",
    "/modle fake": "model",
    "/hlep": "help",
    "/pon No spoilers, ever": "pin",
    "/forgte my locker code": "forget",
    "/compcat keep the dates": "compact",
    "/aprove 12 session": "approve",
    "/reveiw the last commit": "review",
}
MESSAGES = [
    "/etc/hosts is broken",
    "/tmp is full",
    "/bin is missing",
    "/run filled up",
    "/home has no space left",
    "/news returns a 404",
    "/models is very slow",
    "/shrug no idea",
]


async def test_a_mistyped_command_gets_the_nearest_and_a_path_is_a_message(gateway, model, tmp_path):
    (tmp_path / "skills" / "review").mkdir(parents=True)
    (tmp_path / "skills" / "review" / "SKILL.md").write_text("---\nname: review\ndescription: Reviews\n---\nLook.")
    gateway.configure(agents=[{"id": "main", "skills": ["skills"]}])
    await gateway.start()
    for typed, name in MEANT.items():
        assert await gateway.ask(typed) == f"I have no such command. Did you mean /{name}?"
    assert "Try /help" in await gateway.ask("/xyzzy") and not model.requests
    for text in MESSAGES:
        assert await gateway.ask(text) == f"echo: {text}"


@pytest.mark.long
async def test_typos_on_every_platform(gateway, model, platforms):
    gateway.configure(*platforms, channel=OPEN)
    await gateway.start(*platforms)
    for platform in platforms:
        ada, prefix = platform.person("Ada"), "!" if platform.name == "slack" else "/"
        dm, group = platform.dm(ada), platform.group()
        assert "think?" in await next_reply(platform, dm, platform.say(dm, ada, f"{prefix}thinkk high"))
        await platform.say(group, ada, f"{prefix}stats")  # another bot's
        assert "status?" in await next_reply(platform, group, platform.say(group, ada, f"{prefix}stauts"))
        await gateway.settled()
        assert len(platform.texts(group)) == 1 and not model.requests
    slack = platforms[1]
    bea = slack.person("Bea")
    assert await ask(gateway, slack, slack.dm(bea), bea, "!important call me") == "echo: !important call me"
