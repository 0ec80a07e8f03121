"""Hive-style partition folders, such as `day=2024-05-01/`, as columns."""

import math
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from urllib.parse import unquote_to_bytes

import numpy as np
import pyarrow as pa

from slicebeam._columns import arrays, byte_strings
from slicebeam._columns.types import ValueType
from slicebeam.query._formats.text.spelling import text_column
from slicebeam.query._formats.text.times import iso_times
from slicebeam.query._interface.file_format import ColumnTypes, in_every_file
from slicebeam.query._interface.source import InputFile

_NULL = b"__HIVE_DEFAULT_PARTITION__"
# Only spellings that a number gives back, so that 007 stays text.
_PLAIN_INTEGER = re.compile(rb"0|-?[1-9][0-9]{0,17}")
_INTEGER = re.compile(rb"(-?[0-9]{1,255})")
_WHOLE_NUMBER = re.compile(_INTEGER.pattern + rb"(?:\.0+)?")
_REAL_NUMBER = re.compile(rb"-?(?:(?P<digits>[0-9]+(?:\.[0-9]+)?)(?:e[-+]?[0-9]+)?|inf|infinity|nan)", re.I)

# By column: a folder's value, or None for a null.
PartitionValues = dict[str, bytes | None]


def partitions(file: InputFile) -> dict[str, bytes | None]:
    """Returns the values of the file's partition folders: those inside the source, and those that end its path."""
    if not file.is_file:
        return {}
    if (logged := file.logged_partitions) is not None:
        return dict(logged)
    folders = file.path.split("/")[:-1]
    start = len(folders) - file.name.count("/")
    while start and "=" in folders[start - 1]:
        start -= 1
    return in_folders(folders[start:])


def in_folders(folders: Iterable[str]) -> PartitionValues:
    pairs = (folder.encode(errors="surrogateescape").partition(b"=") for folder in folders)
    return {
        unquote_to_bytes(name).decode(errors="replace"): None if value == _NULL else unquote_to_bytes(value)
        for name, equals, value in pairs
        if name and equals
    }


def partition_types(files: Iterable[InputFile]) -> dict[str, ValueType]:
    is_number: dict[str, bool] = {}
    for file in _one_per_folder(file for file in files if "=" in file.path or file.logged_partitions):
        for name, value in partitions(file).items():
            is_number[name] = is_number.get(name, True) and bool(
                value is None or _PLAIN_INTEGER.fullmatch(value)
            )
    return {name: ValueType("int64" if number else "string") for name, number in is_number.items()}


def with_partitions(columns: ColumnTypes, files: Sequence[InputFile], thorough: bool) -> ColumnTypes:
    """The folders' columns, and then the stored ones. `thorough` marks those that some file lacks."""
    types: ColumnTypes = partition_types(files)
    if types and thorough:
        with_content = _one_per_folder(file for file in reversed(files) if file.size)
        types = in_every_file(types, {frozenset(partitions(file)): file.name for file in with_content})
    return {**types, **columns}


def _one_per_folder(files: Iterable[InputFile]) -> Iterable[InputFile]:
    # A table may keep the files of different partitions in one folder.
    return {
        tuple(logged.items()) if (logged := file.logged_partitions) else file.path.rpartition("/")[0]: file
        for file in files
    }.values()


def partition_column(value: bytes | None, kind: ValueType, rows: int) -> pa.Array:
    """Repeats a folder's value as a column that `casting` can convert to `kind`.

    A value that cannot be parsed as that kind stays bytes.
    """
    if value is None:
        return pa.nulls(rows)
    parsed = None if kind.is_text else _parsed(value, kind)
    return pa.repeat(byte_strings.scalar(value) if parsed is None else parsed[0], rows)


def _parsed(value: bytes, kind: ValueType) -> pa.Array | None:
    if kind.name == "bool" and value.lower() in (b"true", b"false"):
        return arrays.from_numpy(np.array([value.lower() == b"true"]))
    if whole := (_WHOLE_NUMBER if kind.is_integer else _INTEGER).fullmatch(value):
        number = int(whole[1])
        # Some writers spell a large double without an exponent: as its shortest digits and then zeros, or in full.
        is_large_real = kind.is_float and abs(number) > 2**53
        if is_large_real and number in (real_number := float(number), Decimal(repr(real_number))):
            return arrays.from_numpy(np.array([real_number]))
        dtype = np.int64 if number < 2**63 else np.uint64
        return arrays.from_numpy(np.array([number], dtype)) if -(2**63) <= number < 2**64 else None
    if kind.is_float and (real := _REAL_NUMBER.fullmatch(value)):
        overflows = real["digits"] and math.isinf(float(value))
        return None if overflows else arrays.from_numpy(np.array([float(value)]))
    return iso_times(text_column([value.decode(errors="replace")])) if kind.name == "int64" else None
