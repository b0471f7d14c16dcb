"""The form that makes or changes a job: what it shows, and what its fields mean."""

import hashlib
from datetime import datetime
from typing import Any
from urllib.parse import unquote

from sqlmodel import col, func, select

from gateway.config import TERMINAL, Config, CronJob
from gateway.server.web.dashboard.page_request import PageError, PageRequest
from gateway.sessions.runs.jobs import editing
from gateway.store.database import Db
from gateway.store.jobs import JobRow
from gateway.store.tables import CHAT_KINDS, SessionRow

WHERE_MADE = "*"
"""The destination of a job from a chat that stays there. No channel can have this name."""
_TIMINGS = ("every", "schedule", "at")
_WORDINGS = ("message", "text")
_CHATS_OFFERED = 50


def blank(config: Config) -> dict[str, str]:
    empty = dict.fromkeys(("when", "words", "agent", "to", "chat", "thread"), "")
    return empty | {"timing": "every", "timezone": str(config.zone), "wording": "message", "session": "isolated"}


def of(job: JobRow) -> dict[str, str]:
    settings, deliver = job.settings, job.settings.deliver
    timing, wording = (next(name for name in names if getattr(settings, name)) for names in (_TIMINGS, _WORDINGS))
    when = getattr(settings, timing)
    if timing == "at":  # a delay would be counted again
        when = datetime.fromisoformat(job.schedule.value).replace(tzinfo=None).isoformat(" ")
    return {
        "timing": timing,
        "when": when,
        "timezone": job.schedule.zone,
        "wording": wording,
        "words": getattr(settings, wording),
        "agent": (settings.session != "chat" and settings.agent_id) or "",
        "session": settings.session,
        "to": WHERE_MADE if job.source == "chat" else deliver.channel if deliver else "",
        "chat": deliver.chat if deliver else "",
        "thread": (deliver and deliver.thread) or "",
        "version": hashlib.sha256(job.written.encode()).hexdigest()[:16],
    }


def chats(db: Db, config: Config) -> list[str]:
    """The audiences of the latest chats, which the form offers by name."""
    theirs = select(SessionRow.audience).where(col(SessionRow.kind).in_(CHAT_KINDS)).group_by(SessionRow.audience)
    latest = db.exec(theirs.order_by(func.max(SessionRow.updated_at).desc()).limit(_CHATS_OFFERED))
    return sorted(each for each in latest if _place_of(each)[0] in config.channels)


def _place_of(audience: str) -> tuple[str, str, str]:
    match audience.split(":"):
        case ["direct" | "group", channel, chat, *thread]:
            return channel, unquote(chat), unquote(thread[-1]) if thread else ""
    return "", "", ""


def time_and_words(request: PageRequest) -> dict[str, str]:
    if not (request.text("when") and request.text("words")):
        raise PageError("Say when the job fires, and what it does.")
    return {
        request.choice("timing", _TIMINGS): request.text("when"),
        request.choice("wording", _WORDINGS): request.text("words").replace("\r\n", "\n"),
        "timezone": request.text("timezone") or str(request.config.zone),
    }


def settings(request: PageRequest, job_id: str) -> CronJob:
    """Check all of the form. `to` is a chat's audience, or a channel for which the chat's id is typed in."""
    to, chat, thread = request.text("to"), request.text("chat"), request.text("thread")
    if to in ("", WHERE_MADE, TERMINAL):  # the page hides the fields that these don't need
        to, chat, thread = to if to == TERMINAL else "", "", ""
    elif (place := _place_of(to))[0]:
        to, chat, thread = place[0], place[1], place[2] or thread
    if request.text("agent") and request.text("session") == "chat":
        raise PageError("A chat’s own session has that chat’s agent. Choose a fresh session, or no agent.")
    fields: dict[str, Any] = {"id": job_id, "agent_id": request.text("agent"), "session": request.text("session")}
    return editing.checked_for_owner(
        request.config, fields | time_and_words(request), to or None, chat or None, thread or None
    )
