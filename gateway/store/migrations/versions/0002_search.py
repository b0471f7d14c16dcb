"""The search index. `gateway/store/search/search_index.py` explains the tables."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    is_postgres = op.get_bind().dialect.name == "postgresql"
    large = sa.BigInteger() if is_postgres else sa.Integer()  # on SQLite, only INTEGER makes a row id

    def texts(*names: str) -> list[sa.Column[str]]:
        return [sa.Column(name, sa.Text(), nullable=False) for name in names]

    op.create_table(
        "search_shelf",
        sa.Column("id", sa.Integer(), primary_key=True),
        *texts("audience", "kind", "name"),
        sa.Column("passages", large, nullable=False, server_default="0"),
        sa.Column("length", large, nullable=False, server_default="0"),
    )
    op.create_index("search_shelf_name", "search_shelf", ["audience", "kind", "name"], unique=True)
    op.create_table(
        "search_passage",
        sa.Column("id", large, primary_key=True, autoincrement=False),
        sa.Column("shelf", sa.Integer(), nullable=False),
        sa.Column("session_shelf", sa.Integer()),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("forgotten", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("said_at", sa.Text()),
        sa.Column("asks", sa.Boolean(), nullable=False),
        sa.Column("length", sa.Integer(), nullable=False),
        *texts("thread", "speaker", "labels", "stop_words", "terms"),
        sa.Column("memory_text", sa.Text()),
    )
    op.create_index("search_passage_order", "search_passage", ["shelf", "thread", "position"], unique=True)
    op.create_table(
        "search_file",
        sa.Column("shelf", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("name", sa.Text(), primary_key=True),
        *texts("digest"),
    )
    if not is_postgres:
        # Terms are made in Python, so the tokenizer only has to split at spaces.
        op.execute("""
            CREATE VIRTUAL TABLE search_text
            USING fts5(tokens, content='', columnsize=0, tokenize="ascii tokenchars ':@-'")""")
        return
    # A B-tree, unlike a GIN index, gives a token's newest passages without reading them all.
    op.execute('CREATE TABLE search_token (token TEXT COLLATE "C", id BIGINT, PRIMARY KEY (token, id))')
    op.execute("""
        CREATE FUNCTION search_each(text) RETURNS TABLE (key BIGINT, value BIGINT) LANGUAGE SQL IMMUTABLE AS
        'SELECT place, item::bigint FROM json_array_elements_text($1::json) WITH ORDINALITY AS each (item, place)'""")
