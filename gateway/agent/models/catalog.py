"""Turns the model names of agents.yaml into models."""

from collections.abc import Iterable

from gateway.agent.models.client import Client
from gateway.agent.models.endpoint import resolve
from gateway.agent.models.litellm_client import LiteLLMClient
from gateway.agent.models.openai_client import OpenAIClient
from gateway.agent.models.protocol import Model
from gateway.agent.models.speech import Recording, Transcript
from gateway.config import Config


class Catalog:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._clients: dict[str, Client] = {}
        self._retired: list[Client] = []

    def follow(self, config: Config) -> None:
        """Apply a reloaded config. A client whose settings changed is replaced, and finishes its calls."""
        for name, client in list(self._clients.items()):
            if (client.endpoint, self._config.models.get(name)) != (resolve(name, config), config.models.get(name)):
                self._retired.append(self._clients.pop(name))
        self._config = config

    def get(self, name: str) -> Model:
        """The model for an alias or a litellm name. A wrong name fails only when the model is called."""
        return self._client(name)

    async def transcribe(self, name: str, recording: Recording) -> Transcript:
        """Make one attempt. Raises only `ModelError`."""
        return await self._client(name).transcribe(recording)

    def missing_key(self, name: str) -> str | None:
        """The variable that has to be set before this model can answer."""
        return self._client(name).endpoint.missing_key

    async def prepare(self, names: Iterable[str]) -> None:
        """Fill in `Model.facts`."""
        for name in names:
            await self._client(name).load_facts()

    async def warm_up(self, names: Iterable[str]) -> None:
        """Import the SDKs that these models need, so that their first call does not wait for it."""
        for client in [self._client(name) for name in names]:
            await client.load_facts()
            if not client.endpoint.missing_key:
                await client.load_sdk()

    async def close(self) -> None:
        for client in [*self._clients.values(), *self._retired]:
            await client.close()

    def _client(self, name: str) -> Client:
        if name not in self._clients:
            endpoint = resolve(name, self._config)
            self._clients[name] = (OpenAIClient if endpoint.speaks_openai else LiteLLMClient)(endpoint, self._config)
        return self._clients[name]
