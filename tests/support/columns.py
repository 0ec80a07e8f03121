"""Seeded columns of every output type, and what stock TensorFlow should hold for them."""

import numpy as np
import pyarrow as pa

from slicebeam._columns.types import ARROW_TYPES, NUMPY_TYPES

PLAIN_TYPES = [name for name in ARROW_TYPES if name != "json"]


def random_values(rng, type_name, count):
    if type_name == "string":
        return [
            "".join(rng.choice(list("aB\n\0é世"), size)) for size in rng.choice([0, 1, 10, 66, 200], count)
        ]
    if type_name == "bytes":
        return [rng.bytes(size) for size in rng.choice([0, 1, 10, 66, 200], count)]
    if type_name == "bool":
        return rng.random(count) < 0.5
    values = np.frombuffer(rng.bytes(count * NUMPY_TYPES[type_name].itemsize), NUMPY_TYPES[type_name])
    if values.dtype.kind == "f":
        return np.where(np.isnan(values), values.dtype.type(-0.0), values)
    return values >> rng.integers(0, 8 * values.itemsize, count).astype(values.dtype)


def random_column(rng, kind, rows, null_share=0.0):
    lengths = rng.choice([0, 0, 1, 2, 7, 40], rows) if kind.is_list else np.full(rows, kind.width or 1)
    column = pa.array(random_values(rng, kind.name, int(lengths.sum())), ARROW_TYPES[kind.name])
    if kind.is_list:
        column = pa.LargeListArray.from_arrays(np.append(0, np.cumsum(lengths)), column)
    elif kind.width:
        column = pa.FixedSizeListArray.from_arrays(column, kind.width)
    return column.take(pa.array(np.arange(rows), mask=rng.random(rows) < null_share))


def as_tensor(column, kind):
    """The plain way: one Python value at a time, a null as zero or empty."""
    empty = b"" if kind.is_text else 0
    rows = [
        [empty] * (kind.width or 1) if row is None else row if kind.width else [row]
        for row in column.to_pylist()
    ]
    flat = [value.encode() if isinstance(value, str) else value for row in rows for value in row]
    array = np.array(flat, object if kind.is_text else NUMPY_TYPES[kind.name])
    array = array.view(np.int64) if kind.name == "uint64" else array
    return array if kind.width is None else array.reshape(len(rows), kind.width)
