"""Adds to a source the columns that a query's SQL uses, and finds the type that each has there."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import pyarrow as pa

from slicebeam._base.text import quote
from slicebeam._columns import casting
from slicebeam._columns.types import Output, ValueType
from slicebeam.errors import DataError
from slicebeam.query._expressions.inputs import Input, sql_type
from slicebeam.query._formats.common_type import ONLY_NULLS
from slicebeam.query._formats.partition_folders import partitions
from slicebeam.query._interface.file_format import ColumnTypes, OpenRequest, Unusable
from slicebeam.query._interface.source import Declared, InputFile, Source, Span
from slicebeam.query._sources.as_rows import folder_types, innermost, with_outputs
from slicebeam.query._sources.implicit import IMPLICIT_TYPES
from slicebeam.query._sources.output_choice import completed
from slicebeam.query._sources.tabular import TabularSource

# Writers guess the type of a column of nulls, so this many files are searched for one with a value.
_SAMPLED_FILES = 20
_DATE = re.compile(rb"\d{4}-\d\d-\d\d")
# A number in text is parsed at full width, whatever its output keeps of it.
_WIDEST = {"int32": "int64", "float": "double"}


def with_sought(request: OpenRequest, sought: Sequence[str], unless_typed: bool) -> OpenRequest:
    """Asks a format for the types of these columns too, if the input has them.

    With `unless_typed`, a column is left to the output that declares its type.
    """
    if request.declared is None:
        return request
    typed = {one.column for one in request.declared if one.type and unless_typed}
    added = [Declared(name, name, optional=True) for name in sought if name not in typed]
    return replace(request, declared=[*added, *request.declared])


def as_declared(
    columns: ColumnTypes, typed: Iterable[Declared], source: TabularSource, stores_text: bool
) -> ColumnTypes:
    """The columns as SQL sees them: an output's declared type settles what a format cannot tell by itself."""
    settled = dict(columns)
    for one in (one for one in typed if columns and one.column not in source.unstored):
        found = columns.get(one.column)
        stored = found if isinstance(found, ValueType) else ValueType("")
        kind = completed(one, stored)
        if stores_text:
            settled[one.column] = replace(kind, name=_WIDEST.get(kind.name, kind.name))
        elif {stored.name, kind.name} == {"string", "bytes"} or (
            (stored.name, kind.name) == ("int64", "uint64") and source.format.lacks_uint64
        ):
            settled[one.column] = replace(stored, name=kind.name)
    return settled


def with_inputs(
    source: Source, files: Sequence[InputFile], optional: Mapping[str, bool], columns: ColumnTypes
) -> tuple[Source, dict[str, Input] | None]:
    """`optional` has the columns in use. The inputs are None if there is no row, and so no type to go by."""
    if not columns:
        return source, None
    kinds, outputs = {}, {}
    for column in optional:
        kind = (
            ValueType(IMPLICIT_TYPES[column]) if column in IMPLICIT_TYPES else columns.get(column, ONLY_NULLS)
        )
        if isinstance(kind, Unusable) and kind != ONLY_NULLS:
            raise DataError(
                f"{files[0].path}: column {quote(column)} {kind.reason}.\n"
                + ('Give it a "type" under "outputs"' if kind.needs_type else "Store it in another way")
                + ', or leave it out of "where" and "expr".'
            )
        kinds[column] = kind
        outputs[column] = _output(source, column, kind, optional[column])
        if outputs[column] not in source.outputs:
            source = with_outputs(source, (outputs[column],))
    stored = _stored_types(source, files, outputs.values())
    if stored is None:
        return source, None
    inputs = {}
    for column, kind in kinds.items():
        arrow = stored.get(column, pa.null())
        if isinstance(kind, Unusable):  # Lists of no type may still be empty, which is not null.
            arrow = arrow if pa.types.is_null(casting.value_type(arrow)) else pa.null()
        else:
            arrow = pa.date32() if _is_date_folder(source, files, column) else sql_type(kind, arrow)
        inputs[column] = Input(column, outputs[column].name, arrow)
    return source, inputs


def _output(source: Source, column: str, kind: ValueType | Unusable, is_optional: bool) -> Output:
    """One of the source's outputs that has the column in that type, or else a new one."""
    for output in source.outputs:
        if output.column == column and (isinstance(kind, Unusable) or output.type == kind):
            return output
    name = column
    while name in (output.name for output in source.outputs):
        name += " as stored"
    return Output(
        name, column, kind if isinstance(kind, ValueType) else ValueType("bytes"), False, is_optional
    )


def _is_date_folder(source: Source, files: Sequence[InputFile], column: str) -> bool:
    """As an output it is text, but SQL compares it with dates, as it does in DuckDB and in Spark."""
    inner = innermost(source)
    if column not in (inner.unstored if isinstance(inner, TabularSource) else folder_types(inner)):
        return False
    values = {partitions(file).get(column) for file in files} - {None}
    return bool(values) and all(value and _DATE.fullmatch(value) for value in values)


def _stored_types(
    source: Source, files: Sequence[InputFile], outputs: Collection[Output]
) -> Mapping[str, pa.DataType] | None:
    """By column: the Arrow type in which the source gives it. None if there are no rows."""
    inner = innermost(source)
    if not isinstance(inner, TabularSource):
        return {}  # Results have our own types.
    if (stated := inner.format.stated_types([output.column for output in outputs])) is not None:
        return stated
    types: dict[str, pa.DataType] = {}
    unsettled, has_rows = list(outputs), False
    firsts = (
        next((one for one in source.read((Span(file),), lambda _: None) if one.rows), None) for file in files
    )
    for batch in islice(filter(None, firsts), _SAMPLED_FILES):
        has_rows = True
        for output in list(unsettled):
            column = batch.columns[output.name]
            if column.null_count < len(column) and not pa.types.is_null(casting.value_type(column.type)):
                unsettled.remove(output)
                types[output.column] = column.type
            elif not pa.types.is_null(column.type):
                types.setdefault(output.column, column.type)
        if not unsettled:
            break
    return types if has_rows else None
