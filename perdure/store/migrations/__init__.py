"""Alembic migrations. The store applies them when it is opened."""
