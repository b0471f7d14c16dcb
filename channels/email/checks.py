"""Checks both logins, and that the server says who sent the latest mail. Nothing is sent or changed."""

from collections import Counter
from email.message import Message

from channels.checks import Check, Finding, failure
from channels.email import EmailSettings, mime, senders, smtp
from channels.email.imap import Inbox
from channels.errors import ChannelDown, TryAgain

_SAMPLE = 10
_WRITE_FIRST = "Send the bot a mail from another provider, and run `baton doctor`."


async def check(settings: EmailSettings) -> Check:
    try:
        async with Inbox.opened(settings) as inbox:
            listings = [await inbox.listing(uid) for uid in (await inbox.uids_after(0))[-_SAMPLE:]]
    except ChannelDown as down:
        yield failure(str(down), key=down.needs_owner)
        return
    yield Finding("ok", f"The inbox of {settings.address} can be read.")
    try:
        async with smtp.logged_in(settings):
            pass
        yield Finding("ok", "The SMTP server takes the login.")
    except TryAgain as error:
        yield failure(str(error), key=isinstance(error, smtp.WrongPassword))
    yield _proof(settings.authserv_id, [mime.parse(each.header) for each in listings if each])


def _proof(authserv_id: str, mails: list[Message]) -> Finding:
    topmost = Counter(each.server or senders.ANY_SERVER for mail in mails for each in senders.all_results(mail)[:1])
    fix = _WRITE_FIRST
    if topmost:
        found = topmost.most_common(1)[0][0][:100]
        fix = f"The latest mail names {found}. If that is your provider's own header, set `authservId: {found}`."
    if not authserv_id:
        return Finding("error", "authservId is not set, so nobody gets in.", fix)
    if not mails:
        return Finding("note", "The inbox is empty, so authservId was not tried.", fix)
    if count := sum(senders.believed(mail, authserv_id) is not None for mail in mails):
        return Finding("ok", f"{count} of the last {len(mails)} mails have the Authentication-Results to go by.")
    return Finding("warning", f"None of the latest mail has results of {authserv_id}, so it would not get in.", fix)
