"""Hive-style partition folders, such as `day=2024-05-01/`, as columns."""

import re
from collections.abc import Iterable
from urllib.parse import unquote_to_bytes

import pyarrow as pa

from slicebeam import _binary
from slicebeam._columns import ValueType
from slicebeam.query._source import InputFile

_NULL = b"__HIVE_DEFAULT_PARTITION__"
# Only spellings that a number gives back, so that 007 stays text.
_PLAIN_INTEGER = re.compile(rb"0|-?[1-9][0-9]{0,17}")
_INTEGER = re.compile(rb"-?[0-9]{1,18}")


def partitions(file: InputFile) -> dict[str, bytes | None]:
    """Those of the folders within the source, and of the partition folders that the source itself ends in."""
    folders = file.path.split("/")[:-1]
    start = len(folders) - file.name.count("/")
    while start and "=" in folders[start - 1]:
        start -= 1
    pairs = (folder.encode(errors="surrogateescape").partition(b"=") for folder in folders[start:])
    return {
        unquote_to_bytes(name).decode(errors="replace"): None if value == _NULL else unquote_to_bytes(value)
        for name, equals, value in pairs
        if name and equals
    }


def partition_types(files: Iterable[InputFile]) -> dict[str, ValueType]:
    is_number: dict[str, bool] = {}
    for file in files:
        for name, value in partitions(file).items():
            is_number[name] = is_number.get(name, True) and bool(
                value is None or _PLAIN_INTEGER.fullmatch(value)
            )
    return {name: ValueType("int64" if number else "string") for name, number in is_number.items()}


def partition_column(value: bytes | None, kind: ValueType, rows: int) -> pa.Array:
    if value is None:
        return pa.nulls(rows)
    one = _binary.scalar(value)
    if kind.name == "bool" and value.lower() in (b"true", b"false"):
        one = one.cast(pa.large_string()).cast(pa.bool_())
    elif not kind.is_text and _INTEGER.fullmatch(value):
        one = one.cast(pa.large_string()).cast(pa.int64())
    return pa.repeat(one, rows)
