"""Our columns in Arrow data of any origin: their names, their types, and the widths of their lists."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slicebeam._columns import arrays, casting
from slicebeam._columns.types import ValueType
from slicebeam.errors import DataError
from slicebeam.query._formats.common_type import ONLY_NULLS
from slicebeam.query._interface.file_format import MAX_NESTING, ColumnTypes, OpenRequest, Unusable

TWICE = Unusable("shares its name with another column")
# Of lists that have another length than the commonest: up to this share are damaged vectors, and are rejected.
_DAMAGED_SHARE = 0.01
_SAMPLED_LISTS = 1_000

# Takes the names of top-level fields, and reads batches that have at least those.
ReadFields = Callable[[Sequence[str]], Iterable[pa.RecordBatch]]


def column_types(
    schema: pa.Schema, request: OpenRequest, read: ReadFields, place: str
) -> dict[str, ValueType | Unusable]:
    """The type of each column. `read` is called only for a list in use whose shape the job leaves open."""
    declared = {one.column: one for one in request.declared or ()}
    types = leaf_types(schema, place, declared)

    def lists(name: str) -> Iterator[pa.Array]:
        for batch in read(fields_of(schema, [name])):
            yield leaf_columns(batch, [name])[name]

    def width(name: str) -> int | None:
        if request.declared is None:
            return list_width(lists(name), request)
        one = declared.get(name)
        if one is None or one.is_list or one.type == "json":
            return 0
        return one.width or list_width(lists(name), request)

    return {name: column_type(arrow, partial(width, name)) for name, arrow in types.items()}


def column_type(
    arrow: pa.DataType, width: Callable[[], int | None], json_as_string: bool = False
) -> ValueType | Unusable:
    """`width` is asked about a list whose type states no length, and answers as `list_width` does.

    With `json_as_string`, text that is marked as JSON stays a string, as jobs over Parquet have always had it.
    """
    if isinstance(arrow, pa.JsonType) and not json_as_string:
        return ValueType("json")
    arrow = getattr(arrow, "storage_type", arrow)
    is_list = isinstance(arrow, casting.LISTS) and not pa.types.is_map(arrow)
    value = arrow.value_type if is_list else arrow
    if pa.types.is_null(value):
        return ONLY_NULLS
    if arrow == pa.struct([]):
        return TWICE
    is_json = isinstance(value, pa.JsonType) and not json_as_string
    if (is_json or casting.is_nested(value)) and casting.fits_json(value):
        return ValueType("json")
    if (name := casting.own_type(value)) is None:
        return Unusable(f"has the type {arrow}, which no output can hold")
    if not is_list:
        return ValueType(name)
    found = arrow.list_size if pa.types.is_fixed_size_list(arrow) else width()
    return ONLY_NULLS if found is None else ValueType(name, found or None, is_list=not found)


def with_stated_types(columns: ColumnTypes, stated: Mapping[str, pa.DataType]) -> ColumnTypes:
    """A column in which no value was seen takes the type that its table states. A list may then have any length."""
    return {
        name: column_type(stated[name], lambda: 0) if kind == ONLY_NULLS and name in stated else kind
        for name, kind in columns.items()
    }


def list_width(columns: Iterable[pa.Array], request: OpenRequest) -> int | None:
    """The one length of these lists; 0 if they have any length; or None if all are null.

    Unless the request is thorough, only the first lists are read, and a few odd ones are let pass.
    """
    counts: Counter[int] = Counter()
    for column in columns:
        lengths = arrays.to_numpy(pc.list_value_length(getattr(column, "storage", column)).drop_null())
        counts.update(
            dict(zip(*(one.tolist() for one in np.unique(lengths, return_counts=True)), strict=True))
        )
        if len(counts) > 1 if request.thorough else counts.total() >= _SAMPLED_LISTS:
            break
    return common_width(counts, request) if counts else None


def common_width(counts: Counter[int], request: OpenRequest) -> int:
    """`counts` has the number of lists of each length. Returns their width as vectors, or 0 if they are lists."""
    commonest = max(sorted(counts), key=lambda length: counts[length] if length else 0)
    allowed = 0 if request.thorough else max(request.max_rejected, _DAMAGED_SHARE * counts.total())
    return commonest if counts.total() - counts[commonest] <= allowed else 0


def leaf_types(
    fields: Iterable[pa.Field], place: str, whole: Collection[str] = (), above: tuple[str, ...] = ()
) -> dict[str, pa.DataType]:
    """By name. A struct's fields have dotted names, and the struct itself is listed too if it is among `whole`."""
    if len(above) >= MAX_NESTING:
        raise DataError(f"{place}: structs nest more than {MAX_NESTING} deep.\nWrite it with fewer levels.")
    types: dict[str, pa.DataType] = {}
    for field in fields:
        path = (*above, field.name)
        own = {".".join(path): field.type}
        if pa.types.is_struct(field.type):
            own = {name: arrow for name, arrow in own.items() if name in whole}
            own |= leaf_types(field.type, place, whole, path)
        # Two columns of one name get a type that no output takes.
        types |= {name: pa.struct([]) if name in types else arrow for name, arrow in own.items()}
    return types


def leaf_columns(batch: pa.RecordBatch, whole: Collection[str] = ()) -> dict[str, pa.Array]:
    """A batch's columns, named as `leaf_types` names them."""

    def leaves(
        fields: Iterable[pa.Field], columns: Iterable[pa.Array], above: str
    ) -> Iterator[tuple[str, pa.Array]]:
        for field, column in zip(fields, columns, strict=True):
            name, is_struct = above + field.name, pa.types.is_struct(field.type)
            if not is_struct or name in whole:
                yield name, column
            if is_struct:
                yield from leaves(field.type, column.flatten(), f"{name}.")

    return dict(leaves(batch.schema, batch.columns, ""))


def fields_of(schema: pa.Schema, columns: Iterable[str]) -> list[str]:
    """The top-level fields that hold these columns, in stored order."""
    wanted = {name for column in columns for name in (column, *enclosing(column))}
    return [name for name in dict.fromkeys(schema.names) if name in wanted]


def enclosing(name: str) -> Iterator[str]:
    """The names of the structs that a column would lie in: `a.b` and `a`, for `a.b.c`."""
    while name := name.rpartition(".")[0]:
        yield name
