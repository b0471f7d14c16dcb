class ServerFault(Exception):
    """What went wrong, as a clause about the server: "it didn't answer within 120 s"."""

    def __init__(self, reason: str, last_words: str = "") -> None:
        super().__init__(reason)
        self.with_details = f"{reason}: {last_words}" if last_words else reason
        """With the end of its stderr, which is for the owner and not for a model."""


class Interrupted(ServerFault):
    """The server may or may not have acted on the request."""


class SessionLost(ServerFault):
    """The server has forgotten this connection, and did not act on the request."""
