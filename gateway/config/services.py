"""The `mcpServers` and `tools` sections: what tools connect to."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from gateway.config.values import Section, Url, one_of
from gateway.util.addresses import checked_allowance


def _server_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]+([_-][A-Za-z0-9]+)*", name) or len(name) > 40:
        raise ValueError("it starts its tools' names, so use up to 40 ASCII letters and digits, with single - or _")
    return name


ServerName = Annotated[str, AfterValidator(_server_name)]
Allowance = Annotated[str, AfterValidator(checked_allowance)]


class McpServer(Section):
    command: str | None = Field(default=None, description="A program that speaks MCP on its standard streams.")
    args: tuple[str, ...] = Field(default=(), repr=False, description="Its arguments.")
    env: dict[str, str | None] = Field(default={}, repr=False, description="Variables that it is given.")
    url: Url | None = Field(default=None, repr=False, description="Instead of command: a streamable HTTP endpoint.")
    headers: dict[str, str | None] = Field(default={}, repr=False, description="Sent with every request to it.")

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either command or url")
        if (self.url and (self.args or self.env)) or (self.command and self.headers):
            raise ValueError("args and env go with command, and headers with url")
        return self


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


class Transcription(Section):
    model: str | None = Field(default=None, description="For voice notes, such as openai/whisper-1, or an alias.")


class ToolServices(Section):
    web_search: WebSearch = Field(default=WebSearch(), description="The search engine.")
    web_fetch: WebFetch = Field(default=WebFetch(), description="What may be fetched.")
    transcription: Transcription = Field(default=Transcription(), description="Speech to text.")
