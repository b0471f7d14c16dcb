"""Removals, blocks, tokens, speakers' names and bots' fingerprints, and what the outbox needs for /stop and clocks."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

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
    op.create_table(
        "removal",
        sa.Column("number", sa.Integer(), primary_key=True),
        sa.Column("id", sa.String(), nullable=False, unique=True),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("scope", sa.String(), nullable=False),
        sa.Column("subject", sa.String(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_table(
        "access_block",
        sa.Column("subject", sa.String(), primary_key=True),
        sa.Column("scope", sa.String(), primary_key=True),
    )
    op.create_table(
        "token",
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("digest", sa.String(), nullable=False, unique=True),
        sa.Column("scope", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("callers_of", sa.String(), nullable=False),
        sa.Column("agents", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("revoked_at", sa.DateTime(timezone=True), nullable=True),
    )
    op.create_table(
        "speaker",
        sa.Column("sender", sa.String(), primary_key=True),
        sa.Column("channel", sa.String(), primary_key=True),
        sa.Column("chat", sa.String(), primary_key=True),
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("line", sa.String(), primary_key=True),
    )
    op.add_column("chatter", sa.Column("sender", sa.String()))
    op.create_table("release_request", sa.Column("session_key", sa.String(), primary_key=True))
    op.add_column("outbox", sa.Column("tried_at", sa.DateTime(timezone=True)))
    op.add_column("outbox", sa.Column("run_id", sa.String()))
    op.add_column("outbox", sa.Column("dropped", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("outbox", sa.Column("refused", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.create_index("ix_outbox_run_id", "outbox", ["run_id"])
    op.create_table(
        "bot",
        sa.Column("channel", sa.String(), primary_key=True),
        sa.Column("fingerprint", sa.String(), nullable=False),
    )
    # Jobs go on that an outage or a day's budget has paused, or brought near to it.
    op.execute(
        "UPDATE job SET paused = false, paused_because = '', failures = 0 "
        "WHERE failures > 0 AND (NOT paused OR paused_because LIKE 'it failed % times in a row') "
        f"AND {_LAST_FAILURE_WAS_AN_OUTAGE}"
    )
