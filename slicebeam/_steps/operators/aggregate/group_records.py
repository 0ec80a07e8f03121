"""Groups as the records of an exchange: numbers in the fields, and all of a group's strings in the record's one."""

from typing import Any

import numpy as np
import pyarrow as pa

from slicebeam._columns import arrays, byte_strings
from slicebeam._columns.types import NUMPY_TYPES
from slicebeam._steps.exchange.records import Records
from slicebeam._steps.operators.aggregate.folding import GroupSchema


def record_type(schema: GroupSchema) -> np.dtype[Any]:
    """A string's field has its length."""
    values = [
        (name, "<u4") if kind.is_text else (name, NUMPY_TYPES[kind.name], (kind.width,) if kind.width else ())
        for name, kind in schema.types.items()
    ]
    return np.dtype(
        [("hash", "<u4"), ("size", "<u4"), *values, *((_valid(name), "?") for name in schema.states)]
    )


def to_records(schema: GroupSchema, groups: pa.RecordBatch) -> Records:
    fields, strings = np.zeros(len(groups), record_type(schema)), []
    for name, kind in schema.types.items():
        column = groups[name]
        if kind.is_text:
            strings.append(column.fill_null(byte_strings.scalar(b"")))
            fields[name] = byte_strings.sizes(strings[-1])
            fields["size"] += fields[name]
        else:
            fields[name] = arrays.to_numpy(arrays.flatten(column)).reshape(fields[name].shape)
        if name in schema.states:
            fields[_valid(name)] = arrays.validity(column)
    fields["hash"] = schema.hashes(groups)
    if not strings:
        return Records(fields, byte_strings.from_offsets(np.zeros(len(groups) + 1, np.int64), b""))
    return Records(fields, byte_strings.join(*strings))


def from_records(schema: GroupSchema, records: Records) -> pa.RecordBatch:
    columns, starts = {}, byte_strings.offsets(records.strings)[:-1]
    for name, kind in schema.types.items():
        if kind.is_text:
            ends = starts + records[name]
            column, starts = byte_strings.parts(byte_strings.data(records.strings), starts, ends), ends
        else:
            column = arrays.with_width(arrays.from_numpy(records[name].copy().reshape(-1)), kind.width)
        has_nulls = name in schema.states and not records[_valid(name)].all()
        columns[name] = arrays.with_validity(column, records[_valid(name)]) if has_nulls else column
    return pa.record_batch(columns)


def _valid(name: str) -> str:
    return f"{name} is valid"
