"""Finds the columns of JSON Lines files, and their types."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import pyarrow as pa

from slicebeam._columns.batch import Faults
from slicebeam._columns.types import ValueType
from slicebeam.errors import DataError
from slicebeam.query._formats.jsonl import by_block, by_line
from slicebeam.query._formats.jsonl.records import Records, read_records
from slicebeam.query._formats.jsonl.values import Values
from slicebeam.query._interface.file_format import (
    MAX_COLUMNS,
    ColumnTypes,
    OpenRequest,
    Unusable,
)
from slicebeam.query._interface.source import InputFile, Span

_FIRST_BYTES = 16 << 10
# Arrow fills in a null for each key that a record lacks, which is too much where keys are many and rare.
_MOST_CELLS = 4_000_000


def find_columns(request: OpenRequest) -> ColumnTypes:
    """Inferring a type reads all the input, since even the last record may bring a key or a fraction.

    If all types are declared, it reads only until each column that is not optional has shown a value.
    """
    declared = request.declared or ()
    is_typed = request.declared is not None and all(one.type for one in declared)
    root, first_fault = Values(0), None
    # Once every declared column was seen, only the keys that lead to them are followed.
    followed: set[str] = set()
    for path, records in _blocks(request):
        if faults := _see(root, records, followed):
            first_fault = first_fault or (path, *faults[min(faults)])
        if not root.fields:
            continue
        seen = {name for name, one in root.columns() if one.kind}
        if len(root.fields) > MAX_COLUMNS or (
            is_typed and all(one.optional or one.column in seen for one in declared)
        ):
            break
        if declared and not followed and {one.column for one in declared} <= dict(root.columns()).keys():
            followed = {path[0] for one in declared for path in by_block.paths(one.column)}
            root.fields = {key: root.fields.get(key) or Values(1) for key in sorted(followed)}
    if first_fault and not root.fields:
        raise DataError(
            "{}: no line holds a JSON object with keys. On the first, {}.\n{}".format(*first_fault)
        )
    return _types(root, request)


def first_names(files: Sequence[InputFile]) -> set[str]:
    """The columns of the first block."""
    root = Values(0)
    for _, records in islice(_blocks(OpenRequest(files, None)), 1):
        _see(root, records, set())
    return {name for name, _ in root.columns()} if root.fields else set()


def _blocks(request: OpenRequest) -> Iterator[tuple[str, Records]]:
    return ((file.path, one) for file in request.files for one in read_records(Span(file), _FIRST_BYTES))


def _see(root: Values, records: Records, followed: set[str]) -> Faults:
    if root.kind and len(records) * sum(1 for _ in root.columns()) <= _MOST_CELLS:
        batch = by_block.parse_block(records, pa.schema(root.arrow()), allows_others=bool(followed))
        if batch is not None:
            root.count(batch.to_struct_array())
            return {}
    objects, faults = by_line.parse_lines(records.texts)
    root.see([{key: one.get(key) for key in followed} for one in objects] if followed else objects)
    return faults


def _types(root: Values, request: OpenRequest) -> Mapping[str, ValueType | Unusable]:
    declared = {one.column: one for one in request.declared or ()}
    places: dict[str, Values] = {}
    for name, one in root.columns():
        is_column = name in declared or not (one.kind == "object" and one.fields)
        # A name may stand both within an object and as a key with a dot.
        if is_column and (name not in places or one.kinds.total() > places[name].kinds.total()):
            places[name] = one
    types = {name: one.type(request) for name, one in places.items()}
    for name, kind in types.items():
        if isinstance(kind, ValueType) and not kind.name and not (name in declared and declared[name].type):
            types[name] = Unusable("holds only empty lists, of no type", needs_type=True)
    # What lies within a map is not tracked.
    maps = tuple(f"{name}." for name, one in root.columns() if one.kind == "object" and one.fields is None)
    return types | {
        name: Unusable("lies within a map, and so needs a type") for name in declared if name.startswith(maps)
    }
