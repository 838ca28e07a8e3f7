"""Alembic's entry point: migrate over the caller's connection, inside the caller's transaction."""

from alembic import context

from tokenmill.storage.db.schema import REVISION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=REVISION_TABLE)
context.run_migrations()
