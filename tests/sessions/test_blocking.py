"""The arguments of /block and /unblock, and what `baton unpair` blames."""

from tests.process.scripts import ask


async def test_bad_arguments_block_nobody(gateway, telegram, owner):
    gateway.configure(telegram, owner=owner, channel={"blockFrom": [9]})
    await gateway.start()
    for command, words in {
        "/block 66": "put the channel before the id",
        "/block telegarm:66": "did you mean 'telegram'",
        "/block telegram:": "missing",
        "/block telegram:@eve": "is a name",
        "/block telegram:eve": "not an id on telegram",
        "/block telegram:66 telegram:67": "give one id",
        f"/block Telegram:{owner.id}": "is the owner",
        "/unblock telegram:66": "is not blocked",
        "/unblock telegram:9": "channels.telegram.blockFrom",
        "/block": "Nobody is blocked",
    }.items():
        assert words in await gateway.ask(command)


async def test_blocking_a_group_an_admin_and_somebody_who_waits_for_pairing(gateway, model, telegram, owner):
    telegram.enforce_rates = False
    group, eve, admin, other = telegram.group(), *map(telegram.person, ("Eve", "Adam", "Anne"))
    admins = [f"telegram:{admin.id}", f"telegram:{other.id}"]
    gateway.configure(telegram, owner=owner, admins=admins, channel={"groupPolicy": "open"})
    await gateway.start(telegram)
    assert "pairing code" in await ask(gateway, telegram, telegram.dm(eve), eve, "let me in")
    assert "Blocked" in await ask(gateway, telegram, group, admin, f"/block {eve.id}")
    assert [row["state"] for row in await gateway.json("pair")] == ["blocked"]
    assert "is blocked" in await gateway.cli("why", "--user", eve.id)

    assert "only the owner" in await ask(gateway, telegram, group, other, f"/block {admin.id}")
    for id in (admin.id, group.chat):
        assert "Blocked" in await ask(gateway, telegram, group, owner, f"/block {id}")
    assert await ask(gateway, telegram, group, owner, "hello", mention=True) == ""
    assert await ask(gateway, telegram, group, admin, f"/unblock {admin.id}") == ""
    assert "Unblocked" in await ask(gateway, telegram, group, other, f"/unblock {group.chat}")
    assert await ask(gateway, telegram, group, owner, "hello", mention=True) == "echo: hello"


async def test_unpair_blames_only_a_setting_that_lets_that_id_in(gateway, platforms):
    discord = platforms[2]
    room, ada = discord.group(), discord.person("Ada")
    gateway.configure(*platforms, channel={"dmPolicy": "open", "groups": [discord.guild, -7]})
    gateway.settings["channels"]["slack"] |= {"dmPolicy": "pairing", "groupPolicy": "open"}
    gateway.save()
    await gateway.start(discord)
    await ask(gateway, discord, room, ada, "hello", mention=True)
    for who, words in {
        "telegram:-5": "is not paired",
        "-5": "is not paired",
        "telegram:5": "in: dmPolicy is open (channel telegram).",
        "telegram:-7": "in: -7 is in groups (channel telegram).",
        "slack:U5": "is not paired",
        "slack:C5": "in: groupPolicy is open (channel slack).",
        "discord:5": "is not paired",
        f"discord:{ada.id}": "in: dmPolicy is open (channel discord).",
        f"discord:{room.chat}": f"in: {discord.guild} is in groups (channel discord).",
    }.items():
        assert words in await gateway.cli("unpair", "--", who, status=1)
