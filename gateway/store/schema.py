"""Creating and migrating the tables."""

from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Connection, Engine, inspect

if TYPE_CHECKING:
    from alembic.config import Config

MIGRATIONS = Path(__file__).with_name("migrations")


class StoreError(Exception):
    pass


def known_revisions() -> list[str]:
    """A migration's file name starts with its revision, so a store that is current opens without importing Alembic."""
    return sorted(path.name.partition("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))


def alembic_config(connection: Connection) -> "Config":
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    return config


def bring_up_to_date(engine: Engine) -> None:
    known = known_revisions()
    with engine.begin() as connection:
        revision = _revision(connection)
        if revision == known[-1]:
            return
        if revision is not None and revision not in known:
            raise StoreError(f"The store was written by a newer Baton (format {revision}). Upgrade Baton to open it.")
        from alembic import command

        connection.exec_driver_sql("BEGIN IMMEDIATE")
        command.upgrade(alembic_config(connection), "head")


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
