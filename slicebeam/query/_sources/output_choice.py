"""Chooses a query's outputs, from what its job declares and what its input stores."""

from slicebeam._base.text import quote, suggest
from slicebeam._columns.types import Output, ValueType
from slicebeam.errors import DataError, JobError
from slicebeam.query._interface.file_format import MAX_COLUMNS, MAX_WIDTH, ColumnTypes, OpenRequest, Unusable
from slicebeam.query._interface.source import OR_OPTIONAL, Declared


def choose_outputs(request: OpenRequest, columns: ColumnTypes) -> tuple[Output, ...]:
    path = next((file for file in request.files if file.size), request.files[0]).path
    if len(columns) > MAX_COLUMNS:
        raise DataError(f"{path}: there are more than {MAX_COLUMNS:,} columns.\nWrite the file with fewer.")
    declared = [Declared(name, name) for name in columns] if request.declared is None else request.declared
    # Files with no rows may not even name their columns.
    return tuple(_output(one, columns, path) for one in declared if columns or one.type)


def _output(declared: Declared, columns: ColumnTypes, path: str) -> Output:
    subject, stored = f"column {quote(declared.column)}", columns.get(declared.column)
    if columns and stored is None:
        if not declared.optional:
            raise DataError(f"{path}: there is no {subject}.\n{_instead(declared.column, columns)}")
        if declared.type is None:
            raise declared.untyped_error(path)
    if isinstance(stored, Unusable) and declared.type is None:
        raise DataError(
            f'{path}: {subject} {stored.reason}.\nLeave it out by listing the other columns under "outputs", '
            "as `slicebeam init` does." + ' Or give it a "type".' * stored.needs_type
        )
    found = stored if isinstance(stored, ValueType) else ValueType("")
    kind = completed(declared, found)
    if (kind.width or 1) > MAX_WIDTH:
        raise (JobError if declared.width else DataError)(
            f"{path}: {subject} is {kind.width:,} values wide, and the limit is {MAX_WIDTH:,}.\n"
            "Store it as more rows."
        )
    return Output(declared.name, declared.column, kind, declared.required, declared.optional)


def _instead(missing: str, columns: ColumnTypes) -> str:
    if inner := next((name for name in columns if name.startswith(f"{missing}.")), None):
        return f'A struct is a column for each field, such as {quote(inner)}. The type "json" takes it whole.'
    return f"{suggest(missing, columns)} {OR_OPTIONAL}"


def completed(declared: Declared, stored: ValueType) -> ValueType:
    """What the job leaves open of a type is as stored."""
    name = declared.type or stored.name
    if name == "json":
        return ValueType(name)
    if declared.width or declared.is_list:
        return ValueType(name, declared.width, declared.is_list)
    return ValueType(name, stored.width, stored.is_list)
