"""An outbox row names the message that it answers, and the kind of its preview."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("outbox", sa.Column("question", sa.Text()))
    op.add_column("outbox", sa.Column("preview_kind", sa.String(), nullable=False, server_default="message"))
