"""What is needed to follow a message's edits, and to join a request that comes in several messages."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("arrival", sa.Column("version", sa.Text(), nullable=True))
    op.add_column("chatter", sa.Column("source_id", sa.String(), nullable=True))
    op.add_column("chatter", sa.Column("whole", sa.Text(), nullable=True))
    op.add_column("inbox", sa.Column("expects_more", sa.Boolean(), nullable=False, server_default=sa.false()))
