"""What Slack's tests share."""

from channels.types import Address, Outgoing


def outgoing(channel, place, markdown, key="key-1", **fields):
    return Outgoing(Address("slack", place.chat, place.thread), key, channel.split(markdown)[0], **fields)


def texts(host):
    return [message.text for message in host.offered]


def calls(slack, method):
    return [arguments for name, arguments in slack.api.calls if name == method]


def refuse(slack, method, error, **matching):
    def intercept(name, arguments):
        if name == method and matching.items() <= arguments.items():
            raise error

    slack.api.intercept = intercept
