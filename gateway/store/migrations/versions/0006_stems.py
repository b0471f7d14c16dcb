"""Rebuilds the search index, because Snowball's stems differ from the earlier ones."""

from alembic import op

from gateway.store.database import Db
from gateway.store.search import search_index

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    with Db(op.get_bind()) as db:
        search_index.rebuild(db)
