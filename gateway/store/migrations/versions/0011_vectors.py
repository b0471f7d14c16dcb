"""Passages get vectors, for search by meaning."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    large = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.add_column("search_passage", sa.Column("embedded", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.execute("CREATE INDEX search_passage_pending ON search_passage (shelf, id) WHERE NOT embedded AND NOT forgotten")
    op.create_table(
        "search_vector",
        sa.Column("number", large, primary_key=True),
        sa.Column("passage", large, nullable=False),
        sa.Column("shelf", sa.Integer(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("starts", sa.Text(), nullable=False),
        sa.Column("vectors", sa.LargeBinary(), nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("search_vector_passage", "search_vector", ["passage"], unique=True)
    op.create_index("search_vector_order", "search_vector", ["model", "shelf", "number"])
