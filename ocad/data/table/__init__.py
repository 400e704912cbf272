"""A user's own table, series, log or capture."""

from ocad.data.table.module import UserTable

__all__ = ["UserTable"]
