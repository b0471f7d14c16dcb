import asyncio
from collections.abc import Collection

from gateway.config import Config


class Resource:
    """Something that tools keep alive between calls. It is made from the config, and by default holds nothing."""

    @staticmethod
    def settings(config: Config) -> object:
        """The part of the config that a resource of this kind is made from."""
        return None

    def session_keys(self) -> Collection[str]:
        """The sessions that hold something of this kind."""
        return ()

    async def release(self, session_key: str) -> None:
        """End all that the session holds. It was stopped, timed out or archived."""

    async def close(self) -> None:
        await asyncio.gather(*map(self.release, list(self.session_keys())))
