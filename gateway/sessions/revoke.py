"""Taking access away."""

from channels.types import Author, ChatKind
from gateway.config import Config
from gateway.cron import destinations, firing
from gateway.routing import Grants, Origin, admit, role_of, route
from gateway.sessions import outcomes
from gateway.store import access, approvals, inbox, jobs, removals, tasks
from gateway.store.database import Db
from gateway.store.jobs import JobRow
from gateway.store.tables import Envelope, GrantRow


def _channels(config: Config, scope: str | None) -> list[str]:
    return [name for name, channel in config.channels.items() if scope in (None, name, channel.type)]


def revoke(db: Db, config: Config, scope: str | None, subject: str) -> list[GrantRow]:
    """`scope` is a channel, a platform with all its channels, or None for any."""
    channels = _channels(config, scope)
    platforms = [config.channels[name].type for name in channels]
    revoked = [
        row
        for row in access.grant_rows(db, access.with_other_ids(db, subject))
        if scope in (None, row.scope) or row.scope in (platforms if row.kind == "owner" else channels)
    ]
    for row in revoked:
        db.delete(row)
    if revoked:
        removals.record(db, "unpair", scope, subject)

    def is_revoked(work: Envelope) -> bool:
        return any(_rests_on(work, grant, subject) for grant in revoked)

    outcomes.cancel_tasks(db, config, filter(is_revoked, tasks.unfinished(db)))
    for key in inbox.sessions_with_work(db):
        for waiting in filter(is_revoked, inbox.in_state(db, key, "pending")):
            outcomes.drop(db, config, waiting)
        if (run := inbox.live_run(db, key)) and is_revoked(run):
            outcomes.cancel_run(db, config, run)
    approvals.withdraw(db, filter(is_revoked, approvals.waiting(db)))
    for job in jobs.still_to_fire(db, JobRow.source == "chat"):
        if is_revoked(job) and destinations.of_maker(db, config, job) is None:
            job.paused, job.paused_because = True, firing.LOST_ACCESS
    return revoked


def _rests_on(work: Envelope, grant: GrantRow, subject: str) -> bool:
    if grant.kind == "owner":
        return work.sender == f"{grant.scope}:{grant.subject}"
    if grant.kind == "person":
        return work.audience == f"direct:{grant.scope}:{grant.subject}"
    return work.in_group and work.channel == grant.scope and work.chat in (grant.subject, subject)


def still_let_in_by(config: Config, scope: str | None, subject: str) -> list[str]:
    """The settings that let this id in without a grant. It may be a person's or a group's."""
    nobody = Grants(frozenset(), frozenset(), frozenset())
    readings: tuple[tuple[ChatKind, str], ...] = (("direct", subject), ("group", ""))
    reasons = []
    for channel in _channels(config, scope):
        for kind, user in readings:
            origin = Origin(channel, kind, subject, Author(user, ""))
            role = role_of(config, nobody, origin)
            admission = admit(config, nobody, origin, role, route(config, origin, role))
            if admission.verdict == "allow" and not (
                kind == "group" and config.channels[channel].group_policy == "open"
            ):
                reasons.append(admission.reason)
    return list(dict.fromkeys(reasons))
