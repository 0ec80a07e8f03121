"""Parses a block of records with Arrow, to a given schema.

Arrow's own inference is never used: it makes times of some strings, rounds large integers, and shifts the values
of a list that starts with a null.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from numpy.typing import NDArray

from slicebeam._columns import arrays
from slicebeam.query._formats.jsonl.records import Records

# From here on, not every integer is a double, or a float.
EXACT_BELOW = {"double": 2**53, "float": 2**24}
# With more dots, a name is looked for only as one key, and as a key for each part.
_MOST_DOTS = 3


def parse_block(records: Records, schema: pa.Schema, allows_others: bool) -> pa.RecordBatch | None:
    """One row for each record, or None if any record does not fit."""
    data = records.block.data
    # Arrow lets bytes pass that are not UTF-8, and crashes on a first line of `null`.
    if not len(records) or not records.are_braced or not (data.isascii() or _is_utf8(data)):
        return None
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    others = "ignore" if allows_others else "error"
    parsing = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior=others)
    try:
        table = pyarrow.json.read_json(pa.BufferReader(data), reading, parsing)
    except (pa.ArrowInvalid, UnicodeDecodeError):
        return None
    batches = table.to_batches()
    return batches[0] if len(batches) == 1 and len(table) == len(records) else None


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def schema_of(columns: Mapping[str, pa.DataType]) -> pa.Schema:
    """A schema in which each dotted name has a field for each way of nesting it."""
    tree: dict[str, Any] = {}
    # Shorter names come first, so that a column hides the paths that would lead through it.
    for name in sorted(columns, key=len):
        for *outer, key in paths(name):
            node = tree
            for one in outer:
                node = node.setdefault(one, {}) if isinstance(node, dict) else node
            if isinstance(node, dict):
                node[key] = columns[name]

    def fields(node: dict[str, Any]) -> list[tuple[str, pa.DataType]]:
        return [(key, pa.struct(fields(one)) if isinstance(one, dict) else one) for key, one in node.items()]

    return pa.schema(fields(tree))


@cache
def paths(name: str) -> list[tuple[str, ...]]:
    """The keys that lead to a column. `a.b` is the key `b` within `a`, or else one key with a dot."""
    first, *others = name.split(".")
    if len(others) > _MOST_DOTS:
        return [(first, *others), (name,)]
    found: list[tuple[str, ...]] = [(first,)]
    for part in others:
        found = [one for path in found for one in ((*path, part), (*path[:-1], f"{path[-1]}.{part}"))]
    return found


def column_at(batch: pa.RecordBatch, path: tuple[str, ...]) -> pa.Array | None:
    column = batch.to_struct_array()
    for key in path:
        if not pa.types.is_struct(column.type) or (index := column.type.get_field_index(key)) < 0:
            return None
        column = pc.struct_field(column, [index])
    return column


def large_rows(column: pa.Array, limit: int) -> NDArray[np.int64]:
    """The rows of doubles, or of their lists, in which an integer may have been rounded."""
    is_list = pa.types.is_list(column.type)
    found = np.flatnonzero(~(np.abs(arrays.to_numpy(column.flatten() if is_list else column)) < limit))
    return (
        np.unique(arrays.to_numpy(pc.list_parent_indices(column))[found]) if is_list and len(found) else found
    )
