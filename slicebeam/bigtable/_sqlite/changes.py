"""Applies mutations to the `cells` table of a SQLite file, with no Python code running for each row."""

import sqlite3
from collections.abc import Iterator, Sequence
from itertools import islice, repeat
from operator import getitem

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slicebeam._base.time import now_ms
from slicebeam._columns import arrays, byte_strings
from slicebeam.bigtable._table.interface import SERVER_TIME, Mutations, Versions

_DELETE = "DELETE FROM cells WHERE key = ? AND family = ? AND qualifier = ? AND {}"
_DELETED = {
    Versions.UP_TO: "timestamp <= ?",
    Versions.EXACT: "timestamp = ?",
    Versions.NEWER: "timestamp > ?",
    Versions.ALL: "? IS NOT NULL",
}
_DELETE_ROW = "DELETE FROM cells WHERE key = ?"
# IGNORE leaves out the nulls, which the schema forbids. The conflict clause is for a version that is there already.
_SET = """INSERT OR IGNORE INTO cells VALUES {}
ON CONFLICT (key, family, qualifier, timestamp) DO UPDATE SET value = excluded.value"""
# Enough to hide the cost of a statement. Old versions of SQLite bind at most 999 values in one.
_CELLS_AT_ONCE = 200

_Cells = Sequence[tuple[str, bytes, pa.Array]]


def change_rows(database: sqlite3.Connection, mutations: Mutations) -> None:
    """Applies the mutations in key order, so that consecutive inserts touch the same pages."""
    order = pc.sort_indices(mutations.keys)
    keys = mutations.keys.take(order)
    if not mutations.cells:
        database.executemany(_DELETE_ROW, zip(_blobs(keys)))
    given = np.broadcast_to(mutations.timestamps_ms, len(keys))[arrays.to_numpy(order)]
    times = np.where(given == SERVER_TIME, now_ms(), given) * 1000
    cells = sorted(mutations.cells, key=lambda cell: cell[:2])
    for start in range(0, len(cells), _CELLS_AT_ONCE):
        some = [(*cell[:2], cell[2].take(order)) for cell in cells[start : start + _CELLS_AT_ONCE]]
        for family, qualifier, values in some:
            if values.null_count and mutations.only != "values":
                nulls = (
                    _blobs(keys.filter(values.is_null())),
                    repeat(family),
                    repeat(bytearray(qualifier)),
                    times[~arrays.validity(values)].tolist(),
                )
                delete = _DELETE.format(_DELETED[mutations.nulls_delete])
                database.executemany(delete, zip(*nulls, strict=False))
        if mutations.only != "nulls":
            _set(database, keys, times.tolist(), [cell for cell in some if cell[2].null_count < len(keys)])


def _set(database: sqlite3.Connection, keys: pa.Array, times: list[int], cells: _Cells) -> None:
    if not cells:
        return
    columns = [_blobs(keys), iter(times), *(_blobs(values) for _, _, values in cells)]
    at_once = _CELLS_AT_ONCE // len(cells)
    statements, rest = divmod(len(keys), at_once)
    for count, rows in (statements, at_once), (1, rest):
        if count and rows:
            # Each column stands once for each row of the statement, and gives its next value each time.
            database.executemany(_statement(cells, rows), islice(zip(*columns * rows, strict=False), count))


def _statement(cells: _Cells, rows: int) -> str:
    """It binds a key, a time and each value, row after row. Names are written in hex, so they need no quoting."""
    lines = []
    for key in range(1, rows * (len(cells) + 2), len(cells) + 2):
        for family, qualifier, values in cells:
            name = f"CAST(x'{family.encode().hex()}' AS TEXT), x'{qualifier.hex()}'"
            lines.append(f"(?{key}, {name}, ?{key + 1}, {'nullif(?, 0)' if values.null_count else '?'})")
    return _SET.format(",".join(lines))


def _blobs(column: pa.Array) -> Iterator[object]:
    """A bytearray for a value and 0 for a null. For bytes and None, sqlite3 looks for an adapter, which is slow."""
    offsets = byte_strings.offsets(column).tolist()
    blobs = map(bytearray(byte_strings.data(column)).__getitem__, map(slice, offsets, offsets[1:]))
    if not column.null_count:
        return blobs
    return map(getitem, zip(repeat(0), blobs), arrays.validity(column).tolist())
