"""The `cron` and `hooks` sections."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from gateway.config.ids import Id
from gateway.config.schedule import Schedule, parse, parse_duration
from gateway.config.values import Name, Section, ZoneName, checked_by, one_of
from gateway.util.clock import now


class Deliver(Section):
    kept_when_empty = ("channel", "chat")

    channel: str = Field(description="A name from channels, or terminal.")
    chat: Id = Field(description="A chat's id, or a person's for their direct chat.")
    thread: Id | None = Field(default=None, description="A thread's or a topic's id.")


class CronJob(Section):
    id: Name = Field(description="Its name in commands, and in the session key `cron:<id>`.")
    schedule: str | None = Field(default=None, description="Five cron fields, or @daily and its kin.")
    every: str | None = Field(default=None, description="Instead: an interval such as 30m.")
    at: str | None = Field(default=None, description="Instead: one time, such as 2027-01-05 09:00 or 5 Jan 2027 9am.")
    timezone: ZoneName | None = Field(default=None, description="Unset, the file's.")
    agent_id: str | None = Field(default=None, description="Unset, and with session chat, the receiving chat's agent.")
    message: str | None = Field(default=None, description="What the agent is asked.")
    text: str | None = Field(default=None, description="Instead: sent as it is, with no model call.")
    deliver: Deliver | None = Field(default=None, description="Unset, the owner's direct chat.")
    session: Annotated[Literal["isolated", "chat"], one_of("session", ("isolated", "chat"))] = Field(
        default="isolated", description="A fresh session each time, or the receiving chat's own."
    )
    gate: str | None = Field(default=None, description="A shell command. The job runs only if it exits 0.")
    catch_up: Annotated[str, checked_by(parse_duration)] = Field(
        default="1h",
        description="A repeating job that was missed, or kept waiting by an outage, for less than this runs once.",
    )

    def parsed(self, zone: str, at_time: datetime, *, allow_past: bool) -> Schedule:
        zone = self.timezone or zone
        return parse(
            schedule=self.schedule, every=self.every, at=self.at, zone=zone, now=at_time, allow_past=allow_past
        )

    @model_validator(mode="after")
    def _complete(self) -> Self:
        self.parsed("UTC", now(), allow_past=True)
        if bool(self.message and self.message.strip()) == bool(self.text and self.text.strip()):
            raise ValueError("give either message, for the agent, or text, which is sent as it is")
        return self


class Hook(Section):
    id: Name = Field(description="It is served at `POST /hooks/<id>`.")
    secret: str = Field(default="", repr=False, description="A bearer token or signing key. Empty turns the hook off.")
    events: tuple[str, ...] = Field(default=(), description="GitHub's event or event.action. Unset, all.")
    agent_id: str | None = Field(default=None, description="Unset, the default agent.")
    message: str = Field(
        default="Say briefly what has happened.", description="What the agent is asked about the body."
    )
    deliver: Deliver | None = Field(default=None, description="Unset, the owner's direct chat.")
