"""What the outbox needs for /stop and for a clock that jumps, and the bot behind each channel's name."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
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
