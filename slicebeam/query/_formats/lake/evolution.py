"""Brings what a file stores to the table's present columns, which may have been renamed, added or widened since."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from slicebeam._columns import casting
from slicebeam.query._formats.lake.data_file import TableColumn

_FIELD_ID = b"PARQUET:field_id"

Convert = Callable[[pa.Array], pa.Array]


@dataclass(frozen=True)
class Member:
    """How one of the table's columns, or one field of a struct, comes from a file."""

    name: str
    # Its name in the file, and its conversion if it needs one. Or else its value in every row.
    stored: str | None = None
    convert: Convert | None = None
    value: pa.Scalar | None = None

    def of(self, holder: pa.RecordBatch | pa.StructArray) -> pa.Array:
        if self.stored is None:
            return pa.repeat(self.value, len(holder))
        values = holder.field(self.stored) if isinstance(holder, pa.Array) else holder.column(self.stored)
        return self.convert(values) if self.convert else values


@dataclass(frozen=True)
class Evolution:
    # By field id, the values of columns that the file leaves to its log.
    constants: Mapping[int, Any]
    # Whether to supply the columns that the file lacks, and whether to keep the file's order of the others.
    fills: bool
    keeps_order: bool

    def members(self, columns: Sequence[TableColumn], fields: Sequence[pa.Field]) -> list[Member]:
        found = list(zip(columns, _places(columns, fields), strict=True))
        if self.keeps_order:
            found.sort(key=lambda one: len(fields) if one[1] is None else one[1])
        return [
            self._absent(column)
            if at is None
            else Member(column.name, fields[at].name, self._conversion(column, fields[at].type))
            for column, at in found
            if self.fills or at is not None
        ]

    def _absent(self, column: TableColumn) -> Member:
        value = column.default if column.id is None else self.constants.get(column.id, column.default)
        return Member(column.name, value=pa.scalar(value, getattr(column.type, "storage_type", column.type)))

    def _conversion(self, column: TableColumn, stored: pa.DataType) -> Convert | None:
        """None if the values are right as they are stored."""
        if not column.children:
            is_widened = stored != column.type and _is_number(stored) and _is_number(column.type)
            return (lambda values: values.cast(column.type)) if is_widened else None
        if pa.types.is_struct(stored) and pa.types.is_struct(column.type):
            members = self.members(column.children, list(stored))
            return None if is_as_stored(members, list(stored)) else partial(_struct, members)
        if pa.types.is_map(stored) and pa.types.is_map(column.type):
            keys, items = map(self._conversion, column.children, (stored.key_type, stored.item_type))
            return partial(_map, keys, items) if keys or items else None
        if isinstance(stored, casting.LISTS) and len(column.children) == 1:
            elements = self._conversion(column.children[0], stored.value_type)
            return partial(_list, elements) if elements else None
        return None


def is_as_stored(members: Sequence[Member], fields: Sequence[pa.Field]) -> bool:
    return list(members) == [Member(field.name, field.name) for field in fields]


def field_id(field: pa.Field) -> int | None:
    stated = (field.metadata or {}).get(_FIELD_ID, b"")
    return int(stated) if stated.isdigit() else None


def _places(columns: Sequence[TableColumn], fields: Sequence[pa.Field]) -> list[int | None]:
    """For each column, the index of the field that holds it."""
    by_id = {field_id(field): at for at, field in enumerate(fields)}
    # Delta's names ignore case.
    folded = {field.name.casefold(): at for at, field in enumerate(fields)}
    unnumbered = {field.name: at for at, field in enumerate(fields) if field_id(field) is None}

    def place(column: TableColumn) -> int | None:
        if column.id is None:
            return folded.get(column.stored_names[0].casefold())
        by_name = (unnumbered[name] for name in column.stored_names if name in unnumbered)
        return by_id.get(column.id, next(by_name, None))

    return list(map(place, columns))


def _is_number(arrow: pa.DataType) -> bool:
    return pa.types.is_signed_integer(arrow) or pa.types.is_floating(arrow) or pa.types.is_decimal(arrow)


def _struct(members: Sequence[Member], values: pa.StructArray) -> pa.Array:
    if not members:
        return pa.nulls(len(values))
    fields = [member.of(values) for member in members]
    return pa.StructArray.from_arrays(fields, [member.name for member in members], mask=values.is_null())


def _list(convert: Convert, lists: pa.Array) -> pa.Array:
    lists = lists.cast(pa.large_list(lists.type.value_field))
    elements = convert(lists.values)
    return _around(elements, lists, pa.large_list(elements.type))


def _map(convert_keys: Convert | None, convert_items: Convert | None, maps: pa.MapArray) -> pa.Array:
    keys, items = maps.values.flatten()
    keys, items = (
        convert_keys(keys) if convert_keys else keys,
        convert_items(items) if convert_items else items,
    )
    arrow = pa.map_(keys.type, items.type)
    pairs = pa.StructArray.from_arrays([keys, items], fields=[arrow.key_field, arrow.item_field])
    return _around(pairs, maps, arrow)


def _around(elements: pa.Array, lists: pa.Array, arrow: pa.DataType) -> pa.Array:
    """New elements, within the nulls and offsets of `lists`."""
    return pa.Array.from_buffers(arrow, len(lists), lists.buffers()[:2], -1, lists.offset, [elements])
