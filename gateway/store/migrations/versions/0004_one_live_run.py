"""A session has at most one live run."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    # A run without inbox rows is never resumed, and would keep its session from starting another.
    op.execute(
        "UPDATE run SET state = 'ended', outcome = 'cancelled', ended_at = started_at WHERE state != 'ended' "
        "AND NOT EXISTS (SELECT 1 FROM inbox WHERE inbox.state IN ('claimed', 'taken') AND inbox.run_id = run.id)"
    )
    live = sa.text("state != 'ended'")
    op.create_index("ix_run_one_live", "run", ["session_key"], unique=True, sqlite_where=live, postgresql_where=live)
