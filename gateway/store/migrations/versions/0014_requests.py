"""A child or a side session keeps the request that it was started for."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("session", sa.Column("inherited_request", sa.String(), nullable=True))
