"""Translates jobs and heartbeats."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

from channels.charsets import decode
from gateway.admin.openclaw.access import Access
from gateway.admin.openclaw.accounts import DEFAULT
from gateway.admin.openclaw.files import HEARTBEAT_FILE
from gateway.admin.openclaw.plan import BadSource, Data, Plan, fault_in, name_for, present
from gateway.admin.openclaw.roster import Agent, Roster
from gateway.admin.openclaw.section import Section
from gateway.admin.openclaw.source import Source, object_in
from gateway.admin.openclaw.tools import Layer, Policy
from gateway.config import TERMINAL, CronJob
from gateway.config.schedule import parse_duration
from gateway.util.clock import machine_zone, now
from gateway.util.text import plain_newlines

_NOWHERE = {"channel": TERMINAL, "chat": "owner"}
_BOOKKEEPING = {"id", "name", "description", "createdAtMs", "updatedAtMs", "state", "deleteAfterRun", "wakeMode"}
_HEARTBEAT = "Do what is due on this list. Don't repeat old tasks. If nothing needs attention, reply NO_REPLY."
_SAYS_NOTHING = re.compile(r"(?ms)\A---\n.*?\n---$|<!--.*?-->|^ *(#+( [^\n]*)?|[-*+] *(\[[ xX]?\])? *|```\w*)$")


class Jobs:
    def __init__(
        self, source: Source, roster: Roster, bots: Sequence[Access], policies: Mapping[str, Policy], plan: Plan
    ) -> None:
        self._source, self._roster, self._bots, self._policies, self._plan = source, roster, bots, policies, plan
        self._report, self._ids = plan.report, list[str]()
        self._stored = list(self._read())

    def settings(self) -> list[Data]:
        found = []
        for job in self._stored:
            try:
                found.append(self._job(job))
            except (BadSource, ValueError, OverflowError) as error:
                job.leave(str(error))
            if unread := [".".join(keys[1:]) for keys in job.unread() if keys[1] not in _BOOKKEEPING]:
                self._report.leave(f"{job.name()}, {', '.join(unread)}", "Baton's jobs have no such setting")
        for agent, beat in self._heartbeats():
            try:
                found.append(self._heartbeat(agent, beat))
            except (BadSource, ValueError) as error:
                self._report.leave(f"heartbeat of {agent.id}", str(error))
        return found

    def _read(self) -> Iterator[Section]:
        rows = self._source.state("cron_jobs")
        path = self._source.path(self._source.config.section("cron").text("store") or "cron/jobs.json")
        if rows:
            jobs = [_from_row(row) for row in rows]
            if path.exists():
                self._report.leave(str(path), "it may be outdated, as OpenClaw's database holds the jobs")
        else:
            states = Section(self._source.json(path.with_stem(f"{path.stem}-state")), self._report).section("jobs")
            written = Section(self._source.json(path), self._report).items("jobs")
            jobs = [{"state": states.section(each.text("id")).peek("state")} | each.data for each in written]
        for job in jobs:
            yield Section(job, self._report, keys=(f"job {job.get('name') or job.get('id')}",))

    def _job(self, job: Section) -> Data:
        payload, declared = job.section("payload"), job.text("declarationKey")
        if declared and not declared.startswith("heartbeat-task"):
            raise BadSource("it is OpenClaw's own upkeep")
        if job.flag("enabled") is False:
            raise BadSource("it is switched off")
        if (kind := payload.text("kind")) not in ("agentTurn", "systemEvent"):
            raise BadSource(f"Baton has no job of the kind {kind or 'that it has'}")
        if job.peek("trigger"):
            raise BadSource("it runs only when its script says so. Write it with a `gate`")
        agent = self._roster.get(named) if (named := job.text("agentId")) else self._roster.default
        if agent is None:
            raise BadSource(f"there is no agent {named}")
        if job.section("scheduledToolPolicy").peek("mode") == "trusted":  # as every job in agents.yaml is
            job.raw("scheduledToolPolicy")
        tools = payload.texts("toolsAllow")
        if tools is not None and not all(map(Layer(tools).allows, self._policies[agent.id].allowed)):
            raise BadSource("it may use fewer tools than its agent, and Baton's jobs have no tool rules")
        is_in_chat = job.text("sessionTarget") not in ("", "isolated") or kind == "systemEvent"
        message = payload.text("message") or payload.text("text")
        when = self._when(job)
        return self._finished(
            job.name(), job.text("name") or job.text("id"), agent, when, message, self._deliver(job), is_in_chat
        )

    def _when(self, job: Section) -> Data:
        schedule, state = job.section("schedule"), job.section("state")
        kind = schedule.text("kind")
        if kind == "every":
            seconds = round((schedule.number("everyMs") or 0) / 1000)
            size, unit = next(
                each for each in ((86400, "d"), (3600, "h"), (60, "m"), (1, "s")) if not seconds % each[0]
            )
            self._report.change(job.name(), "its interval counts from Baton's first start")
            return {"every": f"{seconds // size}{unit}"}
        if kind == "at":
            at = schedule.text("at") or schedule.text("atMs")
            moment = datetime.fromtimestamp(int(at) / 1000, UTC) if at.isdigit() else datetime.fromisoformat(at)
            moment = moment.replace(tzinfo=moment.tzinfo or UTC, microsecond=0)
            has_run = state.peek("lastRunAtMs") or state.peek("lastStatus") or state.peek("lastRunStatus")
            was_moved = state.peek("nextRunAtMs") and moment > now()
            if has_run and not was_moved:
                raise BadSource("it was for one time, and has run")
            return {"at": moment.isoformat()}
        if kind != "cron":
            raise BadSource(f"Baton has no schedule of the kind {kind}")
        parts = (schedule.text("expr") or schedule.text("cron")).split()
        if len(parts) > 5:
            raise BadSource("its schedule has six fields, and Baton's have five, with no seconds")
        # OpenClaw's jobs follow the machine's clock, whatever the user's time zone.
        zone = schedule.text("tz") or (str(machine_zone()) if "timezone" in self._plan.settings else None)
        return present({"schedule": " ".join(parts), "timezone": zone})

    def _deliver(self, job: Section) -> Data | None:
        delivery, payload = job.section("delivery"), job.section("payload")
        if (mode := delivery.text("mode")) not in ("", "announce", "deliver") or payload.flag("deliver") is False:
            what = "it has no webhooks" if mode == "webhook" else "every job has a destination"
            self._report.change(job.name(), f"its result goes to the terminal's chat, as in Baton {what}")
            return _NOWHERE
        delivery = delivery.over(payload)  # where early releases had the address
        channel, to = delivery.text("channel"), delivery.text("to")
        made_in = re.fullmatch(r"agent:[^:]+:([^:]+):(?:direct|group|channel):(.+)", job.text("sessionKey"))
        if made_in and not to:
            channel, to = made_in.groups()
        to += f":thread:{thread}" if (thread := delivery.text("threadId")) and to and ":topic:" not in to else ""
        return self._address(job.name(), channel, delivery.text("accountId"), to)

    def _address(self, what: str, channel: str, account: str, to: str) -> Data | None:
        """A job's `deliver` setting, or None for the owner's direct chat."""
        if not to:
            self._report.change(what, "it names no chat, so it goes to the owner's, and not to the one last used")
            return None
        bots = [bot.account for bot in self._bots if channel.lower() in ("", "last", bot.account.platform.name)]
        bots = [bot for bot in bots if bot.id == (account.lower() or DEFAULT) or (len(bots) == 1 and not account)]
        chat, *thread = re.split(r":(?:topic|thread):|(?<=\d):(?=\d+$)", to, maxsplit=1)
        found = [(bot, id) for bot in bots if (id := bot.id_in(chat, "group") or bot.id_in(chat, "user"))]
        if len(found) != 1 or (thread and not found[0][0].platform.ids.fits(thread[0], "thread")):
            raise BadSource(f"it delivers to {channel} {to}, which is no id on a channel that was brought")
        return present({"channel": found[0][0].name, "chat": found[0][1], "thread": next(iter(thread), None)})

    def _finished(
        self, what: str, name: str, agent: Agent, when: Data, message: str, deliver: Data | None, is_in_chat: bool
    ) -> Data:
        if self._source.config.section("cron").flag("enabled") is False and not what.startswith("heartbeat"):
            raise BadSource("cron.enabled is false")
        if is_in_chat and self._agent_at(deliver) is not agent:
            self._report.change(what, "it runs in a session of its own, as its chat may be another agent's")
            is_in_chat = False
        job = {"id": name_for(name, self._ids, "job"), **when, "agent_id": agent.name}
        job["message"] = message.replace("HEARTBEAT_OK", "NO_REPLY")
        job |= present({"deliver": deliver and dict(deliver), "session": "chat" if is_in_chat else None})
        if fault := fault_in(CronJob, job):
            raise BadSource(fault)
        self._report.bring(f"{what}, as {job['id']}")
        return job

    def _agent_at(self, deliver: Data | None) -> Agent | None:
        """Who answers in the chat that a job delivers to, if that is certain."""
        if len(self._roster.agents) == 1 or deliver == _NOWHERE:
            return self._roster.default
        if deliver:
            bot = next(bot for bot in self._bots if bot.account.name == deliver["channel"])
            return bot.agent_for(deliver["chat"]) if bot.admits_directly(deliver["chat"]) else None
        for platform, _, id in (person.partition(":") for person in self._plan.settings.get("owner") or ()):
            for bot in (bot for bot in self._bots if bot.account.platform.name == platform):
                return bot.agent_for(id)
        return self._roster.default

    def _heartbeats(self) -> Iterator[tuple[Agent, Section]]:
        usual, agents = self._roster.defaults.section("heartbeat"), self._roster.agents.values()
        chosen = self._roster.get(named) if (named := usual.text("agentId")) else self._roster.default
        beating = [agent for agent in agents if "heartbeat" in agent.own.data]
        for agent in agents:
            if agent in beating or (not beating and agent is chosen):
                yield agent, agent.own.section("heartbeat").over(usual)
            elif self._checklist(agent):
                self._report.leave(f"heartbeat list of {agent.id}", "OpenClaw ran no heartbeat for this agent")

    def _heartbeat(self, agent: Agent, beat: Section) -> Data:
        what, every = f"heartbeat of {agent.id}", beat.text("every") or "30m"
        every += "m" * every.isdigit()
        prompt, target, to = beat.text("prompt"), beat.text("target"), beat.text("to")
        if re.fullmatch(r"0+[a-z]*", every):
            raise BadSource("it is switched off")
        if not (checklist := self._checklist(agent)):
            raise BadSource("its list is empty, so it would only cost tokens")
        deliver: Data | None = _NOWHERE
        if target != "none" and (to or beat.text("directPolicy") != "block"):
            deliver = self._address(what, "" if target == "owner" else target, beat.text("accountId"), to)
        self._report.change(what, "its list is now the job's message in agents.yaml")
        message = f"{prompt or _HEARTBEAT}\n\n{HEARTBEAT_FILE}:\n{checklist}"
        is_in_chat = not beat.flag("isolatedSession")
        when = _within_hours(every, beat.section("activeHours"))
        return self._finished(what, f"heartbeat-{agent.id}", agent, when, message, deliver, is_in_chat)

    def _checklist(self, agent: Agent) -> str:
        ids = [job.peek("id") for job in self._stored if job.peek("declarationKey") == f"heartbeat:{agent.id}"]
        stored = [row["content"] or "" for row in self._source.state("cron_job_scratch") or () if row["job_id"] in ids]
        path = agent.workspace / HEARTBEAT_FILE
        text = plain_newlines(stored[0] if stored else decode(path.read_bytes()) if path.is_file() else "")
        return text.strip() if _SAYS_NOTHING.sub("", text).strip() else ""


def _from_row(row: Data) -> Data:
    job = {"id": row.get("job_id"), "name": row.get("name")} | object_in(row["job_json"])
    columns = {"declarationKey": row.get("declaration_key"), "state": object_in(row.get("state_json"))}
    return job | present(columns) | ({} if row.get("enabled", 1) else {"enabled": False})


def _within_hours(every: str, hours: Section) -> Data:
    """Turn an interval into a schedule that keeps to the whole hours among the active ones."""
    start, end = hours.text("start") or "00:00", hours.text("end") or "24:00"
    if (start, end) == ("00:00", "24:00"):
        return {"every": every}
    first, last = int(start[:-3]) + (start[-2:] != "00"), int(end[:-3])
    active = [hour % 24 for hour in range(first, last + 24 * (end.zfill(5) < start.zfill(5)))]
    minutes = max(1, round(parse_duration(every).total_seconds() / 60))
    fields = f"*/{minutes}" if minutes < 60 else "0", ",".join(map(str, active[:: -(-minutes // 60)]))
    zone = hours.text("timezone")
    zone = str(machine_zone()) if zone == "local" else zone
    return present({"schedule": f"{' '.join(fields)} * * *", "timezone": None if zone in ("", "user") else zone})
