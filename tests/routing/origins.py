from channels.types import Author
from gateway.routing import Origin


def dm(channel, user, *, thread=None, space=None, **author):
    return Origin(channel, "direct", f"D{user}", Author(user, "Someone", **author), thread, space)


def group(channel, chat, *, user="7", roles=(), is_bot=False, team=None, **more):
    return Origin(channel, "group", chat, Author(user, "Someone", is_bot=is_bot, roles=roles, team=team), **more)
