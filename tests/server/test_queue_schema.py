"""Procrastinate's tables follow its version."""

import shutil
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from procrastinate.schema import SchemaManager

from gateway.server.cluster.queue_schema import migrate
from gateway.store.database import Store
from gateway.store.schema import StoreError

MIGRATIONS = sorted(Path(SchemaManager.get_migrations_path()).glob("*.sql"))
FUNCTIONS = "select proname from pg_proc where proname like 'procrastinate%' order by 1"


@pytest.mark.parametrize("is_recorded", [True, False])
async def test_an_older_schema_becomes_todays(tmp_path, postgres, is_recorded):
    old, fresh = postgres.new_database(), postgres.new_database()
    with psycopg.connect(old, autocommit=True) as before, psycopg.connect(fresh, autocommit=True) as expected:
        for file in (applied := [file for file in MIGRATIONS if file.name < "03.01"]):
            before.execute(file.read_text())
        before.execute("insert into procrastinate_jobs (queue_name, task_name) values ('default', 'session')")
        if is_recorded:
            before.execute(f"comment on table procrastinate_jobs is '{applied[-1].name}'")
        for url in (old, old, fresh):
            with closing(Store(tmp_path, url)) as store:
                await migrate(store)
        assert set(before.execute(FUNCTIONS)) >= set(expected.execute(FUNCTIONS))
        assert before.execute("select count(worker_id), count(*) from procrastinate_jobs").fetchone() == (
            0,
            is_recorded,
        )


async def test_a_later_migration_is_applied_and_an_older_version_is_then_refused(tmp_path, postgres):
    later = Path(shutil.copytree(MIGRATIONS[0].parent, tmp_path / "later"))
    (later / "99.00.00_01_pre_more.sql").write_text("ALTER TABLE procrastinate_jobs ADD more text DEFAULT '100%';")
    with closing(Store(tmp_path, postgres.new_database())) as store:
        await migrate(store)
        await migrate(store, later)
        with psycopg.connect(store.url) as connection:
            assert connection.execute("select more from procrastinate_jobs").fetchall() == []
        with pytest.raises(StoreError, match="newer Procrastinate"):
            await migrate(store)
