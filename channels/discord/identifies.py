"""Limits how often a new session starts: Discord resets the token after 1,000 IDENTIFYs in a day."""

import time

from channels.discord.rest import Payload
from channels.errors import ChannelDown
from channels.protocol import Host

# These allow 920 a day.
_BURST = 200
_SECONDS_EACH = 120
_RESERVE = 10
_KEY = "identifies_repaid_at"


class IdentifyBudget:
    """A token bucket for IDENTIFYs. It is saved, so it also holds in a crash loop."""

    def __init__(self, host: Host, state: dict[str, str]) -> None:
        self._host = host
        self._repaid_at = float(state.get(_KEY, 0))
        if self._repaid_at - time.time() > _BURST * _SECONDS_EACH:  # The clock was set back.
            self._repaid_at = 0

    def check(self, allowance: Payload) -> None:
        """Raise `ChannelDown` if our own budget, or the allowance that Discord reports, is used up."""
        if allowance["remaining"] <= _RESERVE:
            until = "when Discord renews its allowance, within a day"
        elif self._repaid_at - time.time() > (_BURST - 1) * _SECONDS_EACH:
            until = f"within {_SECONDS_EACH} s"
        else:
            return
        raise ChannelDown(
            f"The bot has connected too often, and Discord resets the token at 1,000 times a day. It connects again "
            f"{until}. Look for a restart loop, or another program that uses this token."
        )

    async def spend(self) -> None:
        self._repaid_at = max(self._repaid_at, time.time()) + _SECONDS_EACH
        await self._host.save_state({_KEY: str(self._repaid_at)})
