"""A Delta table's columns, and the partition values of its files."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
from deltalake import DeltaTable

from slicebeam.query._formats.lake.data_file import TableColumn, TableSchema
from slicebeam.query._formats.partition_folders import in_folders

_PHYSICAL_NAME, _ID = b"delta.columnMapping.physicalName", b"delta.columnMapping.id"
_VARIANT = pa.struct([pa.field("metadata", pa.binary(), False), pa.field("value", pa.binary(), False)])


def table_schema(table: DeltaTable) -> TableSchema:
    metadata = table.metadata()
    mode = metadata.configuration.get("delta.columnMapping.mode", "none").lower()
    if mode not in ("none", "name", "id"):
        raise ValueError(f"its column mapping has the mode {mode!r}")
    columns = tuple(_column(field, mode) for field in pa.schema(table.schema().to_arrow()))
    return TableSchema(columns, frozenset(metadata.partition_columns), is_plain=mode == "none")


def _column(field: pa.Field, mode: str) -> TableColumn:
    mapping, arrow = (field.metadata or {}) if mode != "none" else {}, field.type
    if pa.types.is_map(arrow):
        inner = [arrow.key_field, arrow.item_field]
    else:  # A variant may be shredded into more fields than its type has.
        inner = [] if arrow == _VARIANT else [arrow.field(at) for at in range(arrow.num_fields)]
    return TableColumn(
        field.name,
        arrow,
        int(mapping[_ID]) if mode == "id" and _ID in mapping else None,
        (mapping.get(_PHYSICAL_NAME, field.name.encode()).decode(),),
        tuple(_column(one, mode) for one in inner),
    )


def partition_values(
    columns: list[TableColumn], values: Mapping[str, Any], name: str
) -> dict[str, bytes | None]:
    """Spells a file's partition values as its folders would, so that they get the types that folders get.

    The log's values count. A folder only settles a spelling that writers differ in, and tells "" from a null.
    """
    folders = in_folders(name.split("/")[:-1])
    spelled: dict[str, bytes | None] = {}
    for column in columns:
        value, folder = values.get(column.name), folders.get(column.stored_names[0])
        if value is None or value == "":
            spelled[column.name] = b"" if folder == b"" and pa.types.is_string(column.type) else None
        elif folder and _has_spellings(column.type):
            spelled[column.name] = folder
        else:
            spelled[column.name] = value if isinstance(value, bytes) else _text(value).encode()
    return spelled


def _has_spellings(arrow: pa.DataType) -> bool:
    kinds = pa.types.is_floating, pa.types.is_decimal, pa.types.is_timestamp, pa.types.is_binary
    return any(is_kind(arrow) for is_kind in (*kinds, pa.types.is_boolean))


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
