"""Installs Procrastinate's tables, and migrates them when it has been upgraded.

Procrastinate keeps no record of its migrations, so the name of the last one is the comment on its table of jobs.
"""

from pathlib import Path

from procrastinate.schema import SchemaManager
from psycopg import sql

from gateway.store.database import Db, Store
from gateway.store.prepared import execute
from gateway.store.schema import StoreError

_VERSION = "SELECT obj_description(to_regclass('procrastinate_jobs'), 'pg_class')"
_REMOVALS = r"""
    SELECT 'DROP TABLE IF EXISTS ' || oid::regclass || ' CASCADE' FROM pg_class
    WHERE relname LIKE 'procrastinate\_%' AND relkind = 'r' AND pg_table_is_visible(oid)
    UNION ALL SELECT 'DROP ROUTINE IF EXISTS ' || oid::regproc || ' CASCADE' FROM pg_proc
    WHERE proname LIKE 'procrastinate\_%' AND pg_function_is_visible(oid)
    UNION ALL SELECT 'DROP TYPE IF EXISTS ' || oid::regtype || ' CASCADE' FROM pg_type
    WHERE typname LIKE 'procrastinate\_job\_%' AND pg_type_is_visible(oid)"""


async def migrate(store: Store, folder: Path | None = None) -> None:
    """Apply the migrations in `folder`, by default Procrastinate's own, each in a transaction as they expect."""
    while await store.write(_step, folder or Path(SchemaManager.get_migrations_path())):
        pass


def _step(db: Db, folder: Path) -> bool:
    """Make one step towards the latest schema. Returns whether there was one to make."""
    connection, files = db.connection(), sorted(folder.glob("*.sql"))
    [(version,)] = execute(connection, _VERSION).rows
    if version == files[-1].name:
        return False
    if version is None:  # Tables of an unknown version are replaced. A job is only a hint, so nothing is lost.
        for (removal,) in execute(connection, _REMOVALS).rows:
            execute(connection, removal)
        script, reached = str(SchemaManager.get_schema()), files[-1]
    elif later := [file for file in files if file.name > version]:
        script, reached = later[0].read_text(encoding="utf-8"), later[0]
    else:
        raise StoreError(f"The queue was set up by a newer Procrastinate ({version}). Upgrade it on this machine too.")
    execute(connection, script)
    execute(connection, f"COMMENT ON TABLE procrastinate_jobs IS {sql.quote(reached.name)}")
    return True
