"""No two sessions share a conversation, and no two firings a run. Both ids have always been random."""

from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.create_index("ix_session_session_id", "session", ["session_id"], unique=True)
    op.drop_index("ix_firing_run_id", "firing")
    op.create_index("ix_firing_run_id", "firing", ["run_id"], unique=True)
