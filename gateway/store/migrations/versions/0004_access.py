"""The people and chats that were blocked with /block."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "access_block",
        sa.Column("subject", sa.String(), primary_key=True),
        sa.Column("scope", sa.String(), primary_key=True),
    )
