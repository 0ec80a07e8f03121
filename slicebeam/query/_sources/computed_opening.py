"""Opens a query with `where` or `expr`: finds the columns that its SQL uses, and judges the SQL against them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from slicebeam._base.text import quote
from slicebeam._columns.casting import value_type
from slicebeam._columns.types import Output, ValueType
from slicebeam.errors import JobError
from slicebeam.query._expressions import binding, engine, results
from slicebeam.query._expressions.evaluation import Expression
from slicebeam.query._expressions.functions import Catalog
from slicebeam.query._expressions.inputs import resolve
from slicebeam.query._expressions.syntax import Location, Parsed, Reference, parse
from slicebeam.query._formats.arrow_columns import enclosing
from slicebeam.query._interface.file_format import MAX_WIDTH, ColumnTypes, Unusable
from slicebeam.query._interface.source import Declared, InputFile, Source
from slicebeam.query._sources.as_rows import unconverted, with_only, with_outputs
from slicebeam.query._sources.computed import ComputedSource
from slicebeam.query._sources.computed_inputs import with_inputs
from slicebeam.query._sources.implicit import IMPLICIT_TYPES, implicit_output
from slicebeam.query._sources.output_choice import completed
from slicebeam.query._sources.tabular import TabularSource

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Cursor

# Takes the names of further columns to look for. Returns the source of the outputs that are stored columns, and
# every column that was seen: none, if the input has no rows and does not name them.
OpenStored = Callable[[Sequence[str]], tuple[Source, ColumnTypes]]


def open_computed(
    open_stored: OpenStored,
    files: Sequence[InputFile],
    declared: Sequence[Declared] | None,
    where: str | None,
) -> ComputedSource:
    texts = {_location(one): one.expr for one in declared or ()} | {binding.WHERE: where}
    with engine.new_cursor() as cursor:
        every = {key: parse(cursor, text, key) for key, text in texts.items() if text is not None}
        catalog = Catalog(cursor)
        for parsed in every.values():
            binding.check_functions(catalog, parsed)
        source, columns, renamed = _open(cursor, open_stored, every.values(), declared)
        lacks_uint64 = isinstance(source, TabularSource) and source.format.lacks_uint64
        added = [
            implicit_output(one) for one in declared or () if one.column in IMPLICIT_TYPES and not one.expr
        ]
        outputs = {output.name: output for output in (*source.outputs, *added)}
        optional = {
            new[0]: _is_optional(new[0], every.values(), renamed, declared) for new in renamed.values()
        }
        source, inputs = with_inputs(with_outputs(unconverted(source), added), files, optional, columns)
        bound = (
            {}
            if inputs is None
            else {key: binding.bind(cursor, every[key], renamed, inputs) for key in every}
        )
    expressions = {}
    for one in declared or ():
        if expression := bound.get(_location(one)):
            outputs[one.name], expressions[one.name] = (
                _output(one, every[_location(one)], expression),
                expression,
            )
        elif one.expr and one.type:  # There are no rows.
            outputs[one.name] = one.as_output(completed(one, ValueType(one.type)))
    names = outputs if declared is None else [one.name for one in declared if one.name in outputs]
    condition = bound.get(binding.WHERE)
    judged = [one.name for one in condition.inputs] if condition else []
    return ComputedSource(
        source,
        tuple(outputs[name] for name in names),
        expressions,
        condition,
        with_only(source, judged, may_be_empty=bool(judged)) if condition else None,
        lacks_uint64,
        is_bound=inputs is not None,
    )


def _location(output: Declared) -> Location:
    return "outputs", output.name, "expr"


def _open(
    cursor: "Cursor", open_stored: OpenStored, every: Collection[Parsed], declared: Sequence[Declared] | None
) -> tuple[Source, ColumnTypes, dict[Reference, Reference]]:
    """Also returns what each name in the SQL stands for: a column, and maybe fields of its value."""
    users = {reference: parsed for parsed in reversed(list(every)) for reference in parsed.references}
    sought = sorted({".".join(one) for one in users} - IMPLICIT_TYPES.keys())
    if (
        declared is not None
        and not sought
        and all(one.expr or one.column in IMPLICIT_TYPES for one in declared)
    ):
        raise JobError(
            "A query's outputs use no stored column, and so do not tell how many rows it has.\n"
            "Add an output that is stored in its files."
        )
    source, columns = open_stored(sought)
    known = [*columns, *IMPLICIT_TYPES]
    structs = {outer for name in columns for outer in enclosing(name)} - columns.keys()
    renamed = {
        one: resolve(one, [*known, *(name for name in structs if name.lower() == ".".join(one).lower())])
        or (".".join(one),)
        for one in users
    }
    for reference, (name, *_) in renamed.items():
        is_excused = not columns or _is_optional(name, every, renamed, declared)
        if (
            name not in known
            and name not in structs
            and (not is_excused or binding.is_keyword(cursor, reference))
        ):
            raise binding.unknown_column(cursor, users[reference], reference, known)
        if twin := next(
            (new[0] for new in renamed.values() if new[0] != name and new[0].lower() == name.lower()), None
        ):
            raise users[reference].error(
                f"SQL cannot tell the columns {quote(name)} and {quote(twin)} apart", "Use only one of them."
            )
    found = sorted({new[0] for new in renamed.values()} - IMPLICIT_TYPES.keys())
    if declared is not None and not set(found) <= set(sought):
        source, columns = open_stored(found)
    # A format gives a whole struct only to a json output.
    return source, {**dict.fromkeys(structs.intersection(found), ValueType("json")), **columns}, renamed


def _is_optional(
    column: str,
    every: Collection[Parsed],
    renamed: Mapping[Reference, Reference],
    declared: Sequence[Declared] | None,
) -> bool:
    """It is if an optional output is that column, or if only the expressions of optional outputs use it."""
    optional = [one for one in declared or () if one.optional]
    users = {one.location for one in every if any(renamed[name][0] == column for name in one.references)}
    return any(one.column == column and not one.expr for one in optional) or users <= set(
        map(_location, optional)
    )


def _output(declared: Declared, parsed: Parsed, expression: Expression) -> Output:
    found = results.result_type(expression.type)
    untyped = [one.column for one in expression.inputs if pa.types.is_null(value_type(one.type))]
    if not declared.type and (untyped or isinstance(found, Unusable)):
        cause = f"column {quote(untyped[0])} has no values" if untyped else "the result is always null"
        raise parsed.error(f"{cause}, so the output's type is unknown", 'Give the output a "type".')
    kind = completed(declared, found if isinstance(found, ValueType) else ValueType(""))
    if (kind.width or 1) > MAX_WIDTH:
        raise parsed.error(f"the output is more than {MAX_WIDTH:,} values wide", "Make it narrower.")
    if not untyped:
        results.check_fit(parsed, expression.type, kind)
    return declared.as_output(kind)
