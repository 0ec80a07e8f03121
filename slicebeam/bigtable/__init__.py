"""Rows, keys and cells, and the tables that hold them: Bigtable itself, or a SQLite file."""

__all__: list[str] = []
