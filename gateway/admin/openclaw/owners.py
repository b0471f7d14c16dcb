"""Chooses the owner and the admins. In Baton they need to be on no list, but OpenClaw's owners did."""

from collections.abc import Sequence

from gateway.admin.openclaw.access import Access
from gateway.admin.openclaw.source import Source


def owner_and_admins(source: Source, bots: Sequence[Access], chosen: Sequence[str]) -> tuple[list[str], list[str]]:
    """`chosen` are the owner's ids from the command line."""
    written = source.config.section("commands").texts("ownerAllowFrom") or []
    people = [*chosen, *(person for entry in written for person in _named(source, bots, entry))]
    owner: dict[str, str] = {}
    admins = []
    for person in dict.fromkeys(people or ([] if written else _only_person(source, bots))):
        platform, _, id = person.partition(":")
        for bot in (bot for bot in bots if bot.account.platform.name == platform):
            _hold_to_lists(source, bot, person, id)
        if owner.setdefault(platform, person) != person and person not in chosen:
            admins.append(person)
            source.report.change(person, "an admin, as two ids on one platform may be two people")
    if not owner:
        why = "none is named, so the memory and the main conversation reach only the terminal. Set `owner`"
        source.report.change("owner", why)
    return list(owner.values()), admins


def _named(source: Source, bots: Sequence[Access], entry: str) -> list[str]:
    ids = {f"{bot.account.platform.name}:{id}" for bot in bots if (id := bot.account.id_in(entry, "user"))}
    if len(ids) != 1:
        source.report.leave(f"commands.ownerAllowFrom, {entry}", "it is not one person's id on a channel that came")
    return list(ids) if len(ids) == 1 else []


def _only_person(source: Source, bots: Sequence[Access]) -> list[str]:
    people = {f"{bot.account.platform.name}:{id}" for bot in bots for id in bot.people}
    if len(people) != 1 or source.has_other_people or any(bot.dm_policy == "open" for bot in bots):
        return []
    source.report.change("owner", f"none is named, so it is {min(people)}, who alone could write to the bot")
    return list(people)


def _hold_to_lists(source: Source, bot: Access, person: str, id: str) -> None:
    if bot.leaves_out(id):
        bot.exempts_admins = False
        why = "a list left them out, so exemptAdmins is false there. Remove that to be answered in all its open chats"
        source.report.change(f"{person} on {bot.account.name}", why)
