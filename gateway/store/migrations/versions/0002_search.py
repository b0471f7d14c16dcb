"""The search index. `gateway/store/search_index.py` explains the tables."""

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.execute("""
        CREATE TABLE search_shelf (
            id INTEGER PRIMARY KEY,
            audience TEXT NOT NULL,
            kind TEXT NOT NULL,
            name TEXT NOT NULL,
            passages INTEGER NOT NULL DEFAULT 0,
            length INTEGER NOT NULL DEFAULT 0
        )""")
    op.execute("CREATE UNIQUE INDEX search_shelf_name ON search_shelf (audience, kind, name)")
    op.execute("""
        CREATE TABLE search_passage (
            id INTEGER PRIMARY KEY,
            shelf INTEGER NOT NULL,
            session_shelf INTEGER,
            thread TEXT NOT NULL,
            position INTEGER NOT NULL,
            forgotten INTEGER NOT NULL DEFAULT 0,
            speaker TEXT NOT NULL,
            said_at TEXT,
            asks INTEGER NOT NULL,
            length INTEGER NOT NULL,
            labels TEXT NOT NULL,
            stop_words TEXT NOT NULL,
            terms TEXT NOT NULL,
            memory_text TEXT
        )""")
    op.execute("CREATE UNIQUE INDEX search_passage_order ON search_passage (shelf, thread, position)")
    op.execute("""
        CREATE TABLE search_file (
            shelf INTEGER NOT NULL,
            name TEXT NOT NULL,
            digest TEXT NOT NULL,
            PRIMARY KEY (shelf, name)
        ) WITHOUT ROWID""")
    # Terms are made in Python, so the tokenizer only has to split at spaces.
    op.execute("""
        CREATE VIRTUAL TABLE search_text
        USING fts5(tokens, content='', columnsize=0, tokenize="ascii tokenchars ':@-'")""")
