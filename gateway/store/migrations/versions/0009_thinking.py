"""A session keeps the level that was chosen with /think."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("session", sa.Column("thinking", sa.String(), nullable=True))
