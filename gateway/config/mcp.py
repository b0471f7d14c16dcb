"""The `mcpServers` section. It takes a server's block as READMEs write it for other clients."""

import os
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from gateway.config.scripts import shell_words
from gateway.config.values import Section, Url, one_of

_TYPES = {"local": "stdio", "remote": "auto", "url": "auto"} | {
    f"streamable{joint}http": "http" for joint in ("", "-", "_")
}
_MOST_SECONDS = 3_600


def _server_name(name: str) -> str:
    if not (name.strip() and name.isprintable() and len(name) <= 100):
        raise ValueError("a server's name is up to 100 printable characters")
    return name


ServerName = Annotated[str, AfterValidator(_server_name)]


class OAuth(Section):
    client_id: str | None = Field(default=None, description="For a server at which clients can't register themselves.")
    client_secret: str | None = Field(default=None, repr=False, description="That client's secret, if it has one.")
    callback_port: int = Field(default=0, ge=0, le=65535, description="The port that takes the redirect. 0 is any.")
    scopes: tuple[str, ...] = Field(default=(), description="What to ask for. Unset, what the server suggests.")

    synonyms: ClassVar = {"scope": "scopes", "CLIENT_ID": "client_id", "CLIENT_SECRET": "client_secret"}

    @model_validator(mode="after")
    def _secret_has_client(self) -> Self:
        if self.client_secret and not self.client_id:
            raise ValueError("clientSecret needs clientId")
        return self


class McpServer(Section):
    type: Annotated[
        Literal["auto", "stdio", "http", "sse"], one_of("type", ("auto", "stdio", "http", "sse"), _TYPES)
    ] = Field(default="auto", description="The transport. With a url, `auto` finds out which one the server speaks.")
    command: tuple[str, ...] = Field(
        default=(), repr=False, description="A program that speaks MCP on its standard streams."
    )
    args: tuple[str, ...] = Field(default=(), repr=False, description="Its arguments.")
    env: dict[str, str | None] = Field(default={}, repr=False, description="Variables that it is given.")
    env_file: Path | None = Field(default=None, description="A file of further variables, written like .env.")
    cwd: Path | None = Field(default=None, description="The folder that it starts in. Unset, the config's.")
    url: Url | None = Field(default=None, repr=False, description="Instead of command: an HTTP endpoint.")
    headers: dict[str, str | None] = Field(default={}, repr=False, description="Sent with every request to it.")
    bearer_token: str | None = Field(default=None, repr=False, description="Sent in the Authorization header.")
    oauth: OAuth = Field(default=OAuth(), description="For `baton mcp login`. Most servers need none of it.")
    timeout: float | None = Field(
        default=None, ge=0, description="Seconds for a call. Unset or 0, 120. Over 3,600, it is read as milliseconds."
    )
    include_tools: tuple[str, ...] = Field(default=("*",), description="The tools to take, by the server's own names.")
    exclude_tools: tuple[str, ...] = Field(default=(), description="The tools to leave out.")
    disabled: bool = Field(default=False, description="It is not started, and agents that list it go without.")
    enabled: bool = Field(default=True, description="The opposite of disabled.")

    synonyms: ClassVar = {
        **dict.fromkeys(("transport", "transportType"), "type"),
        **dict.fromkeys(("serverUrl", "httpUrl", "baseUrl"), "url"),
        **dict.fromkeys(("workingDirectory", "working_directory"), "cwd"),
        **dict.fromkeys(("tools", "enabledTools", "enabled_tools"), "include_tools"),
        **dict.fromkeys(("disabledTools", "disabled_tools"), "exclude_tools"),
        **dict.fromkeys(("http_headers", "httpHeaders"), "headers"),
        **dict.fromkeys(("tool_timeout_sec", "toolTimeoutSec"), "timeout"),
        "environment": "env",
        "isActive": "enabled",
    }
    ignored: ClassVar = {
        **dict.fromkeys(("name", "description", "source", "version", "gallery", "icon", "note"), ""),
        **dict.fromkeys(("dev", "settings", "startup_timeout_sec"), "Baton has no such setting"),
        **dict.fromkeys(("autoApprove", "alwaysAllow", "trust"), "an agent's `tools` decide what needs approval"),
    }

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either command or url")
        if self.type != "auto" and (self.type == "stdio") != bool(self.command):
            raise ValueError(f"type {self.type} needs {'url' if self.command else 'command'}")
        if (self.url and (self.args or self.env or self.cwd)) or (self.command and self.all_headers):
            raise ValueError("args, env and cwd go with command, and headers and tokens with url")
        if self.command and self.oauth != OAuth():
            raise ValueError("oauth goes with url")
        return self

    @property
    def is_on(self) -> bool:
        return self.enabled and not self.disabled

    @property
    def call_seconds(self) -> float | None:
        """`timeout` in seconds. Some clients count it in seconds, and others in milliseconds."""
        return self.timeout / 1000 if self.timeout and self.timeout > _MOST_SECONDS else self.timeout or None

    @property
    def all_headers(self) -> dict[str, str | None]:
        token = (self.bearer_token or "").removeprefix("Bearer ")
        return {"Authorization": f"Bearer {token}", **self.headers} if token else self.headers

    @property
    def has_own_authorization(self) -> bool:
        return any(value and name.lower() == "authorization" for name, value in self.all_headers.items())

    def words(self, config_folder: Path) -> list[str]:
        """The program and its arguments. A whole command line, such as `npx -y server`, is split."""
        words = [*self.command, *self.args]
        if len(words) == 1 and not os.path.exists((self.cwd or config_folder) / os.path.expanduser(words[0])):
            return shell_words(words[0]) or words
        return words
