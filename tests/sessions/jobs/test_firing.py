"""Firings, with the time given instead of slept through."""

import json
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from gateway.agent.result import RunResult
from gateway.config import ConfigError, load_config
from gateway.sessions.runs import outcomes, run_rows
from gateway.sessions.runs.jobs import editing, firing
from gateway.store import inbox, jobs, outbox
from gateway.store.database import Store
from gateway.store.tables import SessionRow

MINUTE = timedelta(minutes=1)


def at(text):
    return datetime.fromisoformat(f"2027-01-05T{text}").replace(tzinfo=UTC)


class Clockwork:
    """One job in agents.yaml. Each call opens the store anew, as a restart would."""

    def __init__(self, folder, database):
        self.folder, self.database = folder, database

    def set_up(self, now, **job):
        (self.folder / "agents.yaml").write_text(json.dumps({"timezone": "UTC", "cron": [{"id": "job"} | job]}))
        self.config = load_config(self.folder / "agents.yaml")
        self.tick(now)

    def do(self, work):
        with closing(Store(self.config.state_dir, self.database)) as store, store.transaction() as db:
            return work(db)

    def tick(self, now, *, deliver=True):
        def work(db):
            editing.sync_file(db, self.config, now)
            firing.fire_due(db, self.config, now)
            for row in outbox.listing(db, ["pending"]) if deliver else ():
                row.state = "sent"

        self.do(work)

    def finish(self, outcome, text=""):
        def work(db):
            [row], session = inbox.in_state(db, "cron:job", "pending"), db.get(SessionRow, "cron:job")
            asked = row.message.prompt_text
            outcomes.end(db, self.config, session, run_rows.start(db, session, row), RunResult(outcome, text))
            return asked

        return self.do(work)

    @property
    def history(self):
        rows = self.do(lambda db: editing.history(db, "job", 100))[::-1]
        return [
            (f"{row['dueAt']:%H:%M}", row["outcome"], *([row["count"]] if row["count"] > 1 else [])) for row in rows
        ]

    @property
    def sent(self):
        return [row.text for row in self.do(lambda db: outbox.listing(db, ["pending", "sent"]))]


@pytest.fixture
def clock(tmp_path, database):
    return Clockwork(tmp_path, database)


def test_a_job_fires_in_its_own_zone(clock):
    clock.set_up(at("00:00"), schedule="30 8 * * *", timezone="America/Vancouver", text="hi")
    for moment in ("08:30", "16:29:59", "16:30"):
        clock.tick(at(moment))
    assert clock.history == [("16:30", "ok")]


def test_a_firing_in_a_short_downtime_runs_once_and_not_again_after_a_restart(clock):
    clock.set_up(at("08:29:47"), schedule="30 8 * * *", text="the digest")
    for moment in ("08:31:05", "08:31:06", "09:00"):
        clock.tick(at(moment))
    assert (clock.history, clock.sent) == ([("08:30", "ok")], ["the digest"])


def test_a_long_sleep_causes_no_burst_and_what_is_too_old_is_recorded(clock):
    clock.set_up(at("00:00"), schedule="0 * * * *", text="hi", catchUp="10m")
    clock.tick(at("05:05"))
    clock.tick(at("08:30"))
    assert clock.history == [("01:00", "missed", 4), ("05:00", "ok"), ("06:00", "missed", 3)]


def test_a_clock_that_is_set_back_repeats_nothing_and_loses_nothing(clock):
    clock.set_up(at("00:30"), schedule="0 * * * *", text="hi")
    clock.tick(at("01:00"))
    clock.tick(at("01:00") + timedelta(days=300))
    clock.do(lambda db: firing.replan(db, at("00:40")))
    for moment in ("01:00", "02:00"):
        clock.tick(at(moment))
    assert [row for row in clock.history if row[1] == "ok"] == [("01:00", "ok"), ("01:00", "ok"), ("02:00", "ok")]


@pytest.mark.parametrize("times", [{"every": "1h"}, {"schedule": "0 * * * *"}, {"at": "2h"}])
def test_a_job_that_was_made_while_the_clock_was_far_ahead_does_not_wait_for_that_day(clock, times):
    clock.set_up(at("00:00") + timedelta(days=300), text="hi", **times)
    clock.do(lambda db: firing.replan(db, at("00:00")))
    for moment in ("00:59", "02:00", "02:01"):
        clock.tick(at(moment))
    assert [row for row in clock.history if row[1] == "ok"] == [("02:00", "ok")]


def test_a_slow_job_never_overlaps_and_is_told_its_last_output(clock):
    clock.set_up(at("00:00"), every="60s", message="look")
    for minute in (1, 2, 3):
        clock.tick(at("00:00") + minute * MINUTE)
    assert "last time" not in clock.finish("ok", "first output")
    clock.tick(at("00:04"))
    assert "first output" in clock.finish("silent")
    assert clock.history == [("00:01", "ok"), ("00:02", "skipped"), ("00:03", "skipped"), ("00:04", "silent")]
    assert clock.sent == ["first output"]


def test_a_one_off_in_the_past_fires_once_says_how_late_and_outlasts_an_edit(clock):
    clock.set_up(at("12:05"), at="2027-01-04T10:00", text="Call Ada")
    clock.set_up(at("13:00"), at="2027-01-04T10:00", text="Call Bob", timezone="Asia/Tokyo")
    [text] = clock.sent
    assert text.startswith("Call Ada\n\n(This is 1 day 2 hours 5 minutes late.")


def test_a_one_off_whose_run_fails_still_says_what_it_was_for(clock):
    clock.set_up(at("10:00"), at="2027-01-05T10:00", message="Remind me to call Ada")
    clock.finish("limit", "The budget is used up.")
    assert "call Ada" in clock.sent[0] and "budget" in clock.sent[0]


def test_the_first_failure_is_reported_and_the_fifth_pauses(clock):
    clock.set_up(at("00:00"), every="1m", message="look")
    for minute, outcome in enumerate(["error", "error", "silent", *["error"] * 5], 1):
        clock.tick(at("00:00") + minute * MINUTE)
        clock.finish(outcome, "It broke.")
    clock.tick(at("00:30"))
    assert [text[:22] for text in clock.sent] == ["The job job failed. It"] * 2 + ["I have paused the job "]
    clock.do(lambda db: editing.act(db, clock.config, jobs.where(db)[0], "resume", at("01:00:30")))
    clock.tick(at("01:01"))
    assert clock.history[8:] == [("01:01", "running")]


def test_history_says_delivered_only_with_a_receipt(clock):
    clock.set_up(at("00:00"), every="1m", text="hi")
    clock.tick(at("00:01"), deliver=False)
    clock.tick(at("00:02"), deliver=False)
    clock.do(lambda db: outbox.change(db, 1, state="failed"))
    clock.tick(at("00:03"))
    rows = clock.do(lambda db: editing.history(db, "job", 3))[::-1]
    assert [(row["outcome"], row["delivered"]) for row in rows] == [("ok", False), ("skipped", False), ("ok", True)]


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ({"schedule": "0 0 30 2 *", "text": "x"}, "never"),
        ({"schedule": "61 * * * *", "text": "x"}, "minute"),
        ({"every": "1h", "at": "2027-01-05T09:00", "text": "x"}, "exactly one"),
        ({"every": "1h"}, "message"),
        ({"every": "1h", "text": "x", "timezone": "Europe/Berlim"}, "Europe/Berlin"),
        ({"every": "1h", "text": "x", "catchUp": "soon"}, "catchUp"),
        ({"every": "1h", "text": "x", "deliver": {"channel": "slack", "chat": "C1"}}, "unknown channel"),
        ({"every": "1h", "message": "x", "agentId": "mian"}, "did you mean 'main'"),
    ],
)
def test_a_bad_job_in_the_file_is_refused_with_the_cause(clock, job, cause):
    with pytest.raises(ConfigError, match=f"agents.yaml:1: cron.*{cause}"):
        clock.set_up(at("00:00"), **job)
