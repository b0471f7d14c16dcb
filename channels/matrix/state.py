"""What the channel keeps in Baton's store, which is how it reaches backups and other machines.

`user`             the account that all the rest belongs to
`since`            the sync position, saved once its messages are stored
`floor`            a time in milliseconds, before which nothing is answered
`restored`         when a backup was restored, which makes the older Olm sessions stale
`renewed`          the value of `restored` for which the one-time keys were replaced
`held:<room>`      events that wait for a key
`invite:<room>`    an invitation that is still to be answered
`upgrade:<room>`   the room that this one is said to replace
`direct:<room>`    the person whose direct chat it was made as
`latest:<person>`  the direct chat in which they last wrote
`account`, `olm:<id>`, `megolm:<id>`   the encryption keys
"""

from collections.abc import Mapping

from channels.errors import TryAgain
from channels.protocol import Host


class State:
    def __init__(self, host: Host, saved: dict[str, str]) -> None:
        self._host, self._saved = host, saved
        self.is_open = True
        """False once the connection has ended. A send that outlives it must not overwrite the next one's keys."""

    def get(self, key: str) -> str:
        return self._saved.get(key, "")

    def under(self, prefix: str) -> dict[str, str]:
        return {key.removeprefix(prefix): value for key, value in self._saved.items() if key.startswith(prefix)}

    async def save(self, changes: Mapping[str, str | None]) -> None:
        """Commit the changes together. None deletes a key."""
        if not (changes := {key: value for key, value in changes.items() if value != self._saved.get(key)}):
            return
        if not self.is_open:
            raise TryAgain("The connection to the homeserver has closed.")
        try:
            await self._host.save_state(changes)
        except Exception as error:
            raise TryAgain(f"The channel's state could not be stored ({type(error).__name__}).") from error
        self._saved = {key: value for key, value in {**self._saved, **changes}.items() if value is not None}
