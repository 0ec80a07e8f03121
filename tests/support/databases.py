"""Stores a table in each database with its own library, and reads a source as a job would."""

import contextlib
import json
import sqlite3
from datetime import datetime
from pathlib import Path

import pyarrow as pa

from slicebeam._base.sizes import chosen_sizes
from slicebeam._columns.batch import refuse
from slicebeam.query._connectors.listing import group_inputs
from slicebeam.query._connectors.registry import connect
from slicebeam.query._interface.connector import SourceSpec
from slicebeam.query._plans.declared_outputs import parse_outputs

_SQLITE_TYPES = {"bool": "BOOLEAN", "int": "INTEGER", "uint": "INTEGER", "float": "REAL", "double": "REAL"}
_SQLITE_TYPES |= {"timestamp": "TIMESTAMP", "binary": "BLOB", "large_binary": "BLOB"}


def write_sqlite(table: pa.Table, folder: Path) -> dict:
    """Times are stored as text, as SQLAlchemy and pandas store them, and lists as JSON."""
    path = Path(folder) / "source.sqlite"
    path.parent.mkdir(parents=True, exist_ok=True)

    def stored(value):
        if isinstance(value, datetime):
            return value.isoformat(" ")
        return json.dumps(value) if isinstance(value, list) else value

    def definition(field):
        kind = next(
            (kind for start, kind in _SQLITE_TYPES.items() if str(field.type).startswith(start)), "TEXT"
        )
        return f'"{field.name}" {kind}'

    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute(f"CREATE TABLE source ({', '.join(map(definition, table.schema))})")
        for batch in table.to_batches(100_000):
            columns = [list(map(stored, column.to_pylist())) for column in batch.columns]
            marks = ", ".join("?" * len(columns))
            database.executemany(f"INSERT INTO source VALUES ({marks})", zip(*columns, strict=True))
    return {"source": f"sqlite:{path}", "sql": "SELECT * FROM source"}


def write_duckdb(table: pa.Table, folder: Path) -> dict:
    import duckdb

    path = Path(folder) / "shop.duckdb"
    path.parent.mkdir(parents=True, exist_ok=True)
    with duckdb.connect(path, config={"autoinstall_known_extensions": False}) as database:
        database.execute("SET enable_progress_bar = false")
        database.from_arrow(table).create("source")
    return {"source": f"duckdb:{path}", "sql": "SELECT * FROM source"}


def write_postgres(table: pa.Table, folder: Path, server) -> dict:
    """`server` is the fixture `postgres_server`. A table keeps no order, so each row gets its position."""
    database = server.new_database()
    with database.connect() as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("source", table.append_column("_position", pa.arange(0, len(table))))
    names = ", ".join(f'"{name}"' for name in table.column_names)
    return {"source": database.url(), "sql": f"SELECT {names} FROM source ORDER BY _position"}


def batches(outputs=None, on_reject=None, **keys):
    """The source, and its batches. Without `on_reject`, the first reject is raised."""
    connector = connect(SourceSpec(folder="/", **keys))
    source = connector.open(parse_outputs(outputs, "outputs"), aligned=True)
    groups, size = group_inputs(connector.files, chosen_sizes()), chosen_sizes().shard_bytes
    shards = [shard for group in groups for shard in source.split(group, size)]
    return source, (batch for shard in shards for batch in source.read(shard, on_reject or refuse))


class Read:
    """All of a source: its `types` and `values` by output, and its `rejects` as {row: reason}."""

    def __init__(self, outputs=None, **keys):
        self.rejects = {}
        source, found = batches(outputs, lambda one: self.rejects.update({one.place.row: one.reason}), **keys)
        self.types = {output.name: str(output.type) for output in source.outputs}
        self.values = {name: [] for name in self.types}
        for batch in found:
            for name, column in batch.columns.items():
                self.values[name] += column.to_pylist()
