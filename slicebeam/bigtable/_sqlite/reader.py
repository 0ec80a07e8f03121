"""Reads a SQLite table. Each batch is its own transaction, so a slow consumer keeps no writer waiting."""

import sqlite3
from collections.abc import Generator, Iterator

import numpy as np
import pyarrow as pa

from slicebeam._base.sizes import BATCH_BYTES, BATCH_ROWS
from slicebeam.bigtable._sqlite.selecting import select
from slicebeam.bigtable._sqlite.table import SqliteTable
from slicebeam.bigtable._table.reading import Cells, KeyRange, Selection, positions

# Old versions of SQLite bind at most 999 values in a statement.
_KEYS_AT_ONCE = 990
_SIZE = "length(key) + length(qualifier) + length(value)"
_SAMPLE = f"""
SELECT DISTINCT key FROM (
    SELECT key, {_SIZE} AS size, sum({_SIZE}) OVER (ORDER BY key ROWS UNBOUNDED PRECEDING) AS total FROM cells
) WHERE total / :spacing > (total - size) / :spacing"""


class SqliteReader:
    def __init__(self, table: SqliteTable) -> None:
        self._table = table

    def read(self, rows: pa.Array | KeyRange, selection: Selection) -> Generator[Cells, None, None]:
        batches = self._range(rows, selection) if isinstance(rows, KeyRange) else self._keys(rows, selection)
        yield from filter(len, batches)

    def sample_keys(self, spacing_bytes: int) -> list[bytes]:
        with self._table.snapshot() as database:
            return [key for (key,) in database.execute(_SAMPLE, {"spacing": spacing_bytes})]

    def _keys(self, keys: pa.Array, selection: Selection) -> Iterator[Cells]:
        wanted = sorted(set(keys.to_pylist()))
        for start in range(0, len(wanted), _KEYS_AT_ONCE):
            some = wanted[start : start + _KEYS_AT_ONCE]
            with self._table.snapshot() as database:
                cells = select(database, f"key IN ({','.join('?' * len(some))})", some, selection)
            yield cells

    def _range(self, rows: KeyRange, selection: Selection) -> Iterator[Cells]:
        while True:
            with self._table.snapshot() as database:
                last = _last_key_of_batch(database, rows)
                if last is None:
                    return
                cells = select(database, "key BETWEEN ? AND ?", [rows.start, last], selection)
            yield cells if selection.sample == 1 else _sampled(cells, selection.sample)
            rows = rows.after(last)


def _sampled(cells: Cells, probability: float) -> Cells:
    draws = np.random.default_rng().random(len(cells))
    return cells.where(draws[positions(cells.keys, cells.keys)] < probability)


def _last_key_of_batch(database: sqlite3.Connection, rows: KeyRange) -> bytes | None:
    within = "key >= :start AND key < :end" if rows.end else "key >= :start"
    query = f"SELECT key, sum({_SIZE}) FROM cells WHERE {within} GROUP BY key ORDER BY key LIMIT {BATCH_ROWS}"
    found = database.execute(query, {"start": rows.start, "end": rows.end}).fetchall()
    if not found:
        return None
    keys, sizes = zip(*found, strict=True)
    return keys[min(int(np.searchsorted(np.cumsum(sizes), BATCH_BYTES)), len(keys) - 1)]
