"""The records in which row keys go through an exchange. A record's string is its key."""

from enum import IntEnum
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from slicebeam._columns import arrays, byte_strings
from slicebeam._columns.crc import crc32c_of_rows
from slicebeam._output.changes import CellSet, cell_set_id
from slicebeam._steps.exchange.records import Records
from slicebeam.bigtable._table.interface import Mutations

_KEY_FIELDS = [
    # Which row this is. Each stage says how it counts them.
    ("row", "<i8"),
    # In milliseconds: the row's event time, or when a stored row was last written. Otherwise its rank, or 0.
    ("time", "<i8"),
    ("hash", "<u4"),
    ("entry", "<u4"),
    ("size", "<u2"),
    ("has_null", "?"),
    ("origin", "u1"),
    # The id of the cells that the row has, whether or not they are null.
    ("cell_set", "<u4"),
]
KEY_RECORD = np.dtype(_KEY_FIELDS)
# For comparing what rows hold. A snapshot's index stores these, so a change needs a new version of that index.
ROW_RECORD = np.dtype([*_KEY_FIELDS, ("fingerprint", "<u8", (2,))])
# Stands in place of a null's length.
_NULL_SIZE = 0xFFFFFFFF


class Origin(IntEnum):
    # The run's input, or a scan of the table.
    CURRENT = 0
    # A row of the input that was set aside.
    REJECTED = 1
    # An earlier run.
    STORED = 2


def key_records(dtype: np.dtype[Any], keys: pa.Array, **values: object) -> Records:
    """Fields that are not given are 0."""
    fields = np.zeros(len(keys), dtype)
    for name, value in {"hash": crc32c_of_rows(keys), "size": byte_strings.sizes(keys), **values}.items():
        fields[name] = value
    return Records(fields, keys)


def content_fields(mutations: Mutations) -> dict[str, object]:
    """The fields of a ROW_RECORD that say what these rows hold. The order of the cells does not matter."""
    cells = sorted(mutations.cells, key=lambda cell: cell[:2])
    names: CellSet = tuple((family, qualifier.decode()) for family, qualifier, _ in cells)
    fingerprints = _fingerprints([values for _, _, values in cells]) if cells else 0
    return {"cell_set": cell_set_id(names), "fingerprint": fingerprints}


def null_fingerprint(cells: int) -> NDArray[np.uint64]:
    """That of a row whose cells are all null."""
    return _fingerprints([pa.nulls(1, pa.large_binary())] * cells)[0]


def _fingerprints(columns: list[pa.Array]) -> NDArray[np.uint64]:
    """XXH3-128 of each row: the length of every cell as a little-endian uint32, and then the cells."""
    sizes, values = np.empty((len(columns[0]), len(columns)), "<u4"), []
    for number, column in enumerate(columns):
        sizes[:, number] = byte_strings.sizes(column)
        if column.null_count:
            sizes[~arrays.validity(column), number] = _NULL_SIZE
        values.append(pc.coalesce(column, byte_strings.scalar(b"")) if column.null_count else column)
    rows = byte_strings.join(byte_strings.from_rows(sizes), *values)
    digests = map(xxhash.xxh3_128_digest, rows.to_pylist())  # No Python code runs for a row.
    return np.frombuffer(b"".join(digests), "<u8").reshape(-1, 2)
