"""The `tools`, `memory` and `github` sections: what tools connect to."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from gateway.config.credentials import clean_key
from gateway.config.values import Section, Url, checked_by, one_of
from gateway.util.addresses import AddressRule, AllowedHost

LOCAL = "local"


Allowance = Annotated[str, checked_by(AllowedHost.parse)]


class GitHub(Section):
    token: Annotated[str, AfterValidator(clean_key)] | None = Field(
        default=None, repr=False, description="It pushes branches and opens pull requests. Unset, no agent can."
    )
    api_url: Url = Field(default="https://api.github.com", description="Another API, as of GitHub Enterprise.")


class WebSearch(Section):
    provider: Annotated[Literal["brave", "searxng"], one_of("provider", ("brave", "searxng"))] | None = Field(
        default=None, description="Unset, there is no web_search."
    )
    api_key: str | None = Field(default=None, repr=False, description="Brave's key.")
    url: Url | None = Field(default=None, repr=False, description="SearXNG's address, or a proxy for Brave.")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.provider == "brave" and not self.api_key) or (self.provider == "searxng" and not self.url):
            raise ValueError("brave needs apiKey, and searxng needs url")
        if not self.provider and (self.api_key or self.url):
            raise ValueError("say which provider this is for: brave or searxng")
        return self


class WebFetch(Section):
    allow_hosts: tuple[Allowance, ...] = Field(
        default=(), description="Private addresses that web_fetch and browser reach."
    )
    trust_proxy: bool = Field(
        default=False, description="Behind a proxy, let it look names up. It must then refuse private addresses itself."
    )

    @property
    def rule(self) -> AddressRule:
        return AddressRule(self.allow_hosts, trust_proxy=self.trust_proxy)


class Speech(Section):
    model: str | None = Field(default=None, description="For spoken answers, such as openai/tts-1, or an alias.")


class Transcription(Section):
    model: str | None = Field(default=None, description="For voice notes, such as openai/whisper-1, or an alias.")


class Memory(Section):
    embeddings: str | None = Field(
        default=None, description="Search by meaning too: `local`, or an embedding model or its alias. Unset, by words."
    )
    local_model: str = Field(
        default="Xenova/all-MiniLM-L6-v2",
        min_length=1,
        description="The ONNX model for `local`: a folder, or a name on the Hugging Face hub.",
    )

    @property
    def is_local(self) -> bool:
        return self.embeddings == LOCAL

    @property
    def called_model(self) -> str | None:
        """The model that is called over the network, if any."""
        return None if self.is_local else self.embeddings


class ToolServices(Section):
    web_search: WebSearch = Field(default=WebSearch(), description="The search engine.")
    web_fetch: WebFetch = Field(default=WebFetch(), description="What may be fetched.")
    transcription: Transcription = Field(default=Transcription(), description="Speech to text.")
    speech: Speech = Field(default=Speech(), description="Text to speech.")
