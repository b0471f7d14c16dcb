"""Turns the model names of agents.yaml into models."""

from collections import defaultdict
from collections.abc import Iterable

from gateway.agent.models.client import Client
from gateway.agent.models.endpoint import resolve
from gateway.agent.models.http_client import HttpClient
from gateway.agent.models.litellm_client import LiteLLMClient
from gateway.agent.models.rest import Rest
from gateway.config import Config


class Catalog:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._clients: dict[tuple[str, bool], Client] = {}
        """By name, and by whether it is for audio."""
        self._retired: list[Client] = []
        self.rests: dict[str, Rest] = defaultdict(Rest)

    def follow(self, config: Config) -> None:
        """Apply a reloaded config. A client whose settings changed is replaced, and finishes its calls."""
        for (name, for_speech), client in list(self._clients.items()):
            if (client.endpoint, self._config.models.get(name)) != (resolve(name, config), config.models.get(name)):
                self._retired.append(self._clients.pop((name, for_speech)))
                self.rests.pop(name, None)
        self._config = config

    def get(self, name: str, *, for_speech: bool = False) -> Client:
        """The client for an alias or a litellm name. A wrong name fails only when the model is called."""
        if (name, for_speech) not in self._clients:
            endpoint = resolve(name, self._config)
            profile = endpoint.profile()
            is_direct = profile.speech is not None if for_speech else profile.api != "litellm"
            self._clients[name, for_speech] = (HttpClient if is_direct else LiteLLMClient)(endpoint, self._config)
        return self._clients[name, for_speech]

    def missing_key(self, name: str) -> str | None:
        """The variable that has to be set before this model can answer."""
        return self.get(name).endpoint.missing_key

    async def prepare(self, names: Iterable[str]) -> None:
        """Fill in `Model.facts`."""
        for name in names:
            await self.get(name).load_facts()

    async def warm_up(self, names: Iterable[str]) -> None:
        """Import the SDKs that these models need, so that their first call does not wait for it."""
        for client in [self.get(name) for name in names]:
            await client.load_facts()
            if not client.endpoint.missing_key:
                await client.load_sdk()

    async def close(self) -> None:
        for client in [*self._clients.values(), *self._retired]:
            await client.close()
