"""A made-up fourth platform, as another package would add it. Its folder goes on the path of the process under test."""

from typing import Annotated

from pydantic import Field, SecretStr

from channels.checks import Finding
from channels.platform import Capabilities, Ids, Platform, PlatformSettings, Token


class LatticeSettings(PlatformSettings):
    access_token: Annotated[str, Token("LATTICE_TOKEN", "Ask your server's admin.")] = ""
    recovery_phrase: SecretStr | None = Field(default=None, description="Unlocks old messages.")
    max_length: int = Field(default=3000, gt=100, description="The server's limit for one message.")


class Lattice(Platform):
    title = "Lattice"
    settings = LatticeSettings
    ids = Ids(user=r"@[\w.]+:[\w.]+", group=r"![\w.]+:[\w.]+", thread=r"\$\w+:[\w.]+")
    capabilities = Capabilities(edit=False, buttons=False, reactions=False)

    def connect(self, name, settings):
        from lattice_chat.channel import LatticeChannel

        return LatticeChannel(name, settings)

    async def check(self, name, settings, *, probe, in_groups):
        me = await self.connect(name, settings).call("whoami")
        yield Finding("ok", f"The token is that of {me['id']}.")


class PagerSettings(LatticeSettings):
    access_token: Annotated[str, Token()] = ""


class Pager(Lattice):
    """The same service for devices that have no threads and no voice notes."""

    title = "Pager"
    settings = PagerSettings
    capabilities = Capabilities(edit=False, threads=False, buttons=False, reactions=False, voice=False)
