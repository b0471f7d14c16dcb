class ServerFault(Exception):
    """What went wrong, as a clause about the server: "it didn't answer within 120 s"."""

    def __init__(self, reason: str, stderr_tail: str = "") -> None:
        super().__init__(reason)
        self.with_details = f"{reason}: {stderr_tail}" if stderr_tail else reason
        """The reason with the end of the server's stderr. For the owner, not for a model."""


class Interrupted(ServerFault):
    """The server may or may not have acted on the request."""


class SessionLost(ServerFault):
    """The server has forgotten this connection, and did not act on the request."""
