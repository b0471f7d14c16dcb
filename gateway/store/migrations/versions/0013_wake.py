"""A task says whether its result wakes the parent."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column("task", sa.Column("wake", sa.Boolean(), nullable=False, server_default=sa.false()))
