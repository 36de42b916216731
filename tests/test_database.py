import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.operations import Operations

from fedinspect.errors import InputError
from fedinspect_gateway.database import open_database, schema


def test_the_migrations_give_the_tables_that_the_code_uses(tmp_path):
    with open_database(tmp_path / "db").connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema) == []


def test_a_migration_that_stops_halfway_leaves_nothing(tmp_path, monkeypatch):
    create = Operations.create_table

    def fail_at_the_ledger(self, name, *columns):
        if name == "ledger":
            raise KeyboardInterrupt
        create(self, name, *columns)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Operations, "create_table", fail_at_the_ledger)
        open_database(tmp_path / "db")
    with closing(sqlite3.connect(tmp_path / "db")) as raw:
        assert raw.execute("SELECT name FROM sqlite_master").fetchall() == []


def test_a_newer_database_is_left_alone(tmp_path):
    with open_database(tmp_path / "db").begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = 'future'")
    with pytest.raises(InputError, match="another version of fedinspect"):
        open_database(tmp_path / "db")
