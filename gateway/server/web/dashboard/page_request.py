"""The request that a dashboard page or action is given, with field parsing and paging."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlencode

from channels.checks import Finding
from channels.protocol import Channel
from channels.types import Health
from gateway.agent.models.catalog import Catalog
from gateway.config import AgentSettings, Config
from gateway.util.secrets import Redactor

PAGE = 50
T = TypeVar("T")
Values = dict[str, Any]


class PageError(Exception):
    """A bad request, which is shown to the user with an HTTP status."""

    def __init__(self, text: str, status: int = 400) -> None:
        super().__init__(text)
        self.status = status


@dataclass(frozen=True)
class PageRequest:
    config: Config
    catalog: Catalog
    web_channel: Channel
    health: Mapping[str, Health]
    redact: Redactor
    findings: Sequence[Finding] | None
    """What `baton doctor` last said. None until it has."""
    fields: Mapping[str, str]
    """The fields of the query string or the form."""

    def text(self, name: str) -> str:
        return self.fields.get(name, "").strip()

    def choice(self, name: str, choices: Collection[str]) -> str:
        if (text := self.text(name)) not in choices:
            raise PageError(f"{name} has to be one of {', '.join(choices)}.")
        return text

    @property
    def chat_agents(self) -> list[str]:
        """The agents that can answer a chat or a job. A coding agent can only be spawned."""
        return [agent.id for agent in self.config.agents.list if agent.runtime != "acp"]

    def agent(self) -> AgentSettings:
        return found(self.config.agent_by_id.get(self.text("agent") or self.config.default_agent.id), "agent")

    def number(self, name: str, default: int = 0, maximum: int = 2**31 - 1) -> int:
        text = self.text(name)
        if text and not (text.isdecimal() and len(text) < 20 and 1 <= int(text) <= maximum):
            raise PageError(f"{name} has to be a whole number from 1 to {maximum}.")
        return int(text or default)

    def link(self, **changes: object) -> str:
        """Return a link to this page with some fields changed."""
        return "?" + urlencode({name: value for name, value in {**self.fields, **changes}.items() if value})

    def offset(self, name: str = "page") -> int:
        return (self.number(name, 1, 10**6) - 1) * PAGE

    def paged(self, rows: Sequence[T], name: str = "page") -> Values:
        """Return a page of rows and its links. `rows` start at the offset; one extra shows there is a next page."""
        page = self.number(name, 1)
        return {
            "rows": rows[:PAGE],
            "previous": page > 1 and self.link(**{name: page - 1}),
            "next": len(rows) > PAGE and self.link(**{name: page + 1}),
        }


def found(row: T | None, what: str) -> T:
    if row is None:
        raise PageError(f"There is no such {what}.", 404)
    return row
