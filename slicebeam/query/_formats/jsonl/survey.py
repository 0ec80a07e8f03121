"""Finds the columns of JSON Lines files, and their types."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slicebeam._columns import arrays
from slicebeam._columns.types import ValueType
from slicebeam.errors import DataError
from slicebeam.query._formats.common_type import ONLY_NULLS
from slicebeam.query._formats.jsonl import by_block, by_line
from slicebeam.query._formats.jsonl.records import Records, read_records
from slicebeam.query._interface.file_format import (
    MAX_COLUMNS,
    MAX_NESTING,
    ColumnTypes,
    OpenRequest,
    Unusable,
)
from slicebeam.query._interface.source import Span

_FIRST_BYTES = 16 << 10
# An inner object with more keys than this is a map, and is taken whole.
_MOST_KEYS = 1_000
# Of lists that have another length than the commonest: up to this share are damaged vectors, and are rejected.
_DAMAGED_SHARE = 0.01
_KINDS = {
    **dict.fromkeys([int, float, by_line.NotFinite], "number"),
    str: "string",
    bool: "bool",
    list: "list",
    dict: "object",
}


class _Values:
    """What has been seen at one place in the records."""

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self.kinds: Counter[str] = Counter()
        self.least = self.most = 0
        self.has_fractions = False
        # Of the objects here, until they turn out to be maps; and of the lists.
        self.fields: dict[str, _Values] | None = {} if depth < MAX_NESTING else None
        self.items: _Values | None = None
        self.lengths: Counter[int] = Counter()

    @property
    def kind(self) -> str | None:
        """The commonest. Values of another kind become rejects, and do not cost the column its type."""
        return max(self.kinds, key=self.kinds.__getitem__, default=None)

    def see(self, values: list[Any]) -> None:
        by_type: dict[type, list[Any]] = {
            own: [one for one in values if type(one) is own]
            for own in dict.fromkeys(map(type, values))
            if own in _KINDS
        }
        for own, found in by_type.items():
            self.kinds[_KINDS[own]] += len(found)
        if integers := by_type.get(int):
            self.least, self.most = min(self.least, min(integers)), max(self.most, max(integers))
        self.has_fractions |= float in by_type or by_line.NotFinite in by_type
        if (lists := by_type.get(list)) and self.depth < MAX_NESTING:
            self.lengths.update(map(len, lists))
            self.items = self.items or _Values(self.depth + 1)
            self.items.see([item for one in lists for item in one])
        if dict in by_type and self.fields is not None:
            by_key: dict[str, list[Any]] = {}
            for one in by_type[dict]:
                for key, value in one.items():
                    by_key.setdefault(key, []).append(value)
            for key, found in by_key.items():
                self.fields.setdefault(key, _Values(self.depth + 1)).see(found)
            if self.depth and len(self.fields) > _MOST_KEYS:
                self.fields = None

    def arrow(self) -> pa.DataType:
        """The type in which Arrow parses a block only if that tells nothing new but counts."""
        if self.kind == "object":
            return pa.struct([(key, one.arrow()) for key, one in (self.fields or {}).items()])
        if self.kind == "list":
            return pa.list_(self.items.arrow() if self.items else pa.null())
        if self.kind == "number":
            return pa.float64() if self.has_fractions else pa.int64() if self.most < 2**63 else pa.uint64()
        return {"string": pa.string(), "bool": pa.bool_(), None: pa.null()}[self.kind]

    def count(self, column: pa.Array) -> None:
        """Sees a column of the type `arrow()`."""
        if (kind := self.kind) is None:
            return
        self.kinds[kind] += len(column) - column.null_count
        if pa.types.is_int64(column.type):
            self.least = min(self.least, pc.min(column).as_py() or 0)
        elif kind == "object":
            for one, inner in zip((self.fields or {}).values(), column.flatten(), strict=True):
                one.count(inner)
        elif kind == "list" and self.items:
            lengths, counts = np.unique(
                arrays.to_numpy(column.value_lengths().drop_null()), return_counts=True
            )
            self.lengths.update(dict(zip(lengths.tolist(), counts.tolist(), strict=True)))
            self.items.count(column.flatten())

    def columns(self, above: str = "") -> Iterator[tuple[str, "_Values"]]:
        """Everything within the objects here, by dotted name."""
        for key, one in (self.fields or {}).items():
            yield above + key, one
            if one.kind == "object":
                yield from one.columns(f"{above}{key}.")

    def type(self, request: OpenRequest) -> ValueType | Unusable:
        if self.kind == "object" or (
            self.kind == "list" and (not self.items or self.items.kind in ("list", "object"))
        ):
            return ValueType("json")
        if self.kind == "list" and self.items:
            item = self.items.type(request)
            [(width, count)], lists = self.lengths.most_common(1), self.lengths.total()
            allowed = 0 if request.thorough else max(request.max_rejected, _DAMAGED_SHARE * lists)
            width = width if lists - count <= allowed else 0
            name = item.name if isinstance(item, ValueType) else ""
            return ValueType(name, width or None, is_list=not width)
        if self.kind != "number":
            return ValueType(self.kind) if self.kind else ONLY_NULLS
        if self.has_fractions:
            return ValueType("double")
        if self.least >= -(2**63) and self.most < 2**63:
            return ValueType("int64")
        # As digits, no integer is rounded.
        return ValueType("uint64" if self.least >= 0 and self.most < 2**64 else "string")


def find_columns(request: OpenRequest) -> ColumnTypes:
    """Inferring a type reads all the input, since even the last record may bring a key or a fraction.

    If all types are declared, it reads only until each column that is not optional has shown a value.
    """
    declared = request.declared or ()
    is_typed = request.declared is not None and all(one.type for one in declared)
    sought = {one.column for one in declared if not one.optional}
    root, first_fault = _Values(0), None
    for path, records in _blocks(request):
        if faults := _see(root, records):
            first_fault = first_fault or (path, *faults[min(faults)])
        if len(root.fields or ()) > MAX_COLUMNS:
            break
        if is_typed and root.fields and sought <= {name for name, one in root.columns() if one.kind}:
            break
    if first_fault and not root.fields:
        raise DataError(
            "{}: no line holds a JSON object with keys. On the first, {}.\n{}".format(*first_fault)
        )
    return _types(root, request)


def _blocks(request: OpenRequest) -> Iterator[tuple[str, Records]]:
    return ((file.path, one) for file in request.files for one in read_records(Span(file), _FIRST_BYTES))


def _see(root: _Values, records: Records) -> by_line.Faults:
    if root.kind and (batch := by_block.parse_block(records, pa.schema(root.arrow()), False)) is not None:
        root.count(batch.to_struct_array())
        return {}
    objects, faults = by_line.parse_lines(records.texts)
    root.see(objects)
    return faults


def _types(root: _Values, request: OpenRequest) -> Mapping[str, ValueType | Unusable]:
    declared = {one.column: one for one in request.declared or ()}
    places: dict[str, _Values] = {}
    for name, one in root.columns():
        is_column = name in declared or not (one.kind == "object" and one.fields)
        # A name may stand both within an object and as a key with a dot.
        if is_column and (name not in places or one.kinds.total() > places[name].kinds.total()):
            places[name] = one
    types = {name: one.type(request) for name, one in places.items()}
    for name, kind in types.items():
        if isinstance(kind, ValueType) and not kind.name and not (name in declared and declared[name].type):
            types[name] = Unusable("holds only empty lists, of no type")
    # What lies within a map is not tracked.
    maps = tuple(f"{name}." for name, one in root.columns() if one.kind == "object" and one.fields is None)
    return types | {
        name: Unusable("lies within a map, and so needs a type") for name in declared if name.startswith(maps)
    }
