"""Let jobs go on that an outage or a day's budget has paused, or brought near to it."""

from alembic import op

revision = "0007"
down_revision = "0006"

_LAST_FAILURE_WAS_AN_OUTAGE = """
    EXISTS (
        SELECT 1 FROM firing
        WHERE number = (
            SELECT max(number) FROM firing WHERE job_id = job.id AND outcome IN ('error', 'timeout', 'limit')
        )
        AND (
            detail LIKE '% is unavailable%' OR detail LIKE '% is rate limited%'
            OR detail LIKE '% broke off before its answer ended%' OR detail LIKE 'I stopped because today''s budget%'
        )
    )
"""


def upgrade() -> None:
    op.execute(
        "UPDATE job SET paused = false, paused_because = '', failures = 0 "
        "WHERE failures > 0 AND (NOT paused OR paused_because LIKE 'it failed % times in a row') "
        f"AND {_LAST_FAILURE_WAS_AN_OUTAGE}"
    )
