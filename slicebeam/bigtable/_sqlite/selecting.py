"""Fetches cells from a SQLite file as columns."""

import sqlite3
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from slicebeam._base.sizes import BATCH_BYTES
from slicebeam._columns import arrays, byte_strings
from slicebeam.bigtable._table.reading import Cells, Selection, binary_column

# Each column becomes one value, in the order of the primary key. Three sizes share a number, which is slow to print.
_JOINED = """SELECT
    group_concat(timestamp),
    group_concat(length(key) + (length(qualifier) << 16) + (length(CAST(value AS BLOB)) << 32)),
    CAST(group_concat(family, ':') || ':' AS BLOB),
    CAST(group_concat(key, '') AS BLOB),
    CAST(group_concat(qualifier, '') AS BLOB),
    CAST(group_concat(value, '') AS BLOB)
FROM cells INDEXED BY sqlite_autoindex_cells_1 WHERE {}"""


def select(database: sqlite3.Connection, rows: str, keys: Sequence[bytes], selection: Selection) -> Cells:
    """`rows` is a condition on the key, with a parameter for each of `keys`."""
    last_us = 2**63 - 1 if selection.last_ms is None else selection.last_ms * 1000 + 999
    where = f"{rows} AND timestamp BETWEEN ? AND ?"
    bound = [*map(bytearray, keys), selection.first_ms * 1000, last_us]
    if (cells := _joined(database, where, bound)) is None:
        cells = _line_by_line(database, where, bound, selection.latest)
    elif selection.latest:
        cells = _latest(cells)
    return cells.of_columns(selection.columns)


def _joined(database: sqlite3.Connection, where: str, bound: Sequence[object]) -> Cells | None:
    """Every version, with no Python object for a cell. None if SQLite cannot join them."""
    usual = database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 2 * BATCH_BYTES)
    try:
        times, packed, families, *joined = database.execute(_JOINED.format(where), bound).fetchone()
    except sqlite3.DataError:  # They are too long.
        return None
    finally:
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, usual)
    if times is None:
        return Cells.concat([])
    sizes, columns = np.fromstring(packed, np.int64, sep=","), []
    for data, own in zip(joined, (sizes & 0xFFFF, sizes >> 16 & 0xFFFF, sizes >> 32), strict=True):
        offsets = np.append(0, np.cumsum(own))
        # Old versions of SQLite end a joined value at its first zero byte.
        if offsets[-1] != len(data or b""):
            return None
        columns.append(byte_strings.from_offsets(offsets, data or b""))
    keys, qualifiers, values = columns
    family_ends = np.flatnonzero(np.frombuffer(families, np.uint8) == ord(":")) + 1
    names = byte_strings.join(byte_strings.from_offsets(np.append(0, family_ends), families), qualifiers)
    return Cells(keys, names, np.fromstring(times, np.int64, sep=","), values)


def _latest(cells: Cells) -> Cells:
    """A cell's versions stand together, the latest last."""
    if len(cells) < 2:
        return cells
    key_ends, column_ends = (pc.not_equal(part[:-1], part[1:]) for part in (cells.keys, cells.columns))
    is_last = np.append(arrays.to_numpy(pc.or_(key_ends, column_ends)), True)
    return cells if is_last.all() else cells.where(is_last)


def _line_by_line(database: sqlite3.Connection, where: str, bound: Sequence[object], latest: bool) -> Cells:
    # Beside max(), SQLite takes the other columns from the line that has the maximum.
    time, grouping = ("max(timestamp)", "GROUP BY key, family, qualifier") if latest else ("timestamp", "")
    lines = database.execute(
        f"SELECT key, CAST(family || ':' || qualifier AS BLOB), {time}, CAST(value AS BLOB) FROM cells"
        f" WHERE {where} {grouping} ORDER BY key, family, qualifier",
        bound,
    ).fetchall()
    if not lines:
        return Cells.concat([])
    keys, names, times, values = zip(*lines, strict=True)
    return Cells(binary_column(keys), binary_column(names), np.array(times, np.int64), binary_column(values))
