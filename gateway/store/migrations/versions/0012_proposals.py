"""A request for approval keeps the change to a file that it proposes."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("approval", sa.Column("diff", sa.Text(), nullable=True))
    op.add_column("approval", sa.Column("digest", sa.String(), nullable=True))
