"""A message to another chat names that chat's session, a history line has its group's title, and /voice is kept."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("outbox", sa.Column("chat_key", sa.String(), nullable=True))
    op.add_column("chatter", sa.Column("chat_title", sa.Text(), nullable=True))
    op.add_column("session", sa.Column("voice", sa.String(), nullable=True))
