"""Opens a job's queries. Finding a query's types may take a pass over its input, so that is done only once."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from slicebeam._base.text import quote
from slicebeam._columns.types import ValueType
from slicebeam._steps.operator import QueryOperator
from slicebeam.bigtable._layout.feast.entity_key import EntityKey
from slicebeam.bigtable._layout.key_template import KeyTemplate
from slicebeam.bigtable._layout.row_layout import RowKey
from slicebeam.checkpoint._chunks.shard_file import reserved_names
from slicebeam.errors import DataError, JobError
from slicebeam.pipeline._config.job import Job, RowsKeys
from slicebeam.pipeline._planning import operators
from slicebeam.pipeline._planning.queries import Query
from slicebeam.query._connectors.files import FileConnector
from slicebeam.query._expressions.syntax import ExpressionError
from slicebeam.query._interface.connector import Connector
from slicebeam.query._interface.source import Declared, Source
from slicebeam.query._sources.as_rows import as_rows, folder_types, is_known_name
from slicebeam.query._sources.implicit import IMPLICIT_TYPES

# If so many files in a row cannot be opened, the fault is the job's or the source's, and not a few files'.
_MOST_PASSED_FILES = 20


@dataclass(frozen=True)
class OpenQuery:
    query: Query
    inputs: Connector
    source: Source
    operator: QueryOperator | None = None

    @property
    def types(self) -> dict[str, ValueType]:
        """Of the outputs that the rest of the job sees."""
        if self.operator:
            return self.operator.row_types
        return {output.name: output.type for output in self.source.outputs}

    @property
    def lacks_types(self) -> bool:
        """Whether the files hold no record from which to take the types, and so no row either."""
        if self.operator:
            return False
        if self.query.declared is None:
            return self.types.keys() <= IMPLICIT_TYPES.keys()
        return not {output.name for output in self.query.declared} <= self.types.keys()


def open_query(job: Job, query: Query, inputs: Connector, saved: Sequence[Declared]) -> OpenQuery:
    if (own := operators.of_query(job, query.number)) is None:
        return _open_as_saved(
            job, query, inputs, saved, [name for keys in job.rows for name in used_outputs(keys)]
        )
    operator, keys = own
    used = operator.inputs(keys)
    passable = job.max_rejected if operator.rejects_files(keys) and type(inputs) is FileConnector else 0

    def bound(query: Query) -> OpenQuery:
        names = [*used, *(name for one in query.declared or () for name in (one.name, one.column))]
        with operator.opening(keys, names):
            opened = _open_past_damage(
                lambda some: _open_as_saved(job, query, some, saved, used), inputs, passable
            )
            opened = with_used_outputs(opened, used)
        if opened.lacks_types:
            return opened
        with job._file.blaming(*query.location, operator.key):
            step = operator.bind(keys, {query.number: opened.types})
            step.check_names(partial(is_known_name, opened.source, inputs.files))
        return replace(opened, operator=step)

    stored = [Declared(name, name) for name in used if name not in IMPLICIT_TYPES]
    if query.declared or not stored:
        return bound(query)
    try:
        return bound(replace(query, declared=stored))
    except DataError:
        with suppress(DataError):  # With all the columns, a misspelt name is told as the job's mistake.
            bound(query)
        raise


def _open_past_damage(open: Callable[[Connector], OpenQuery], inputs: Connector, passable: int) -> OpenQuery:
    """Takes the types from a later file if up to `passable` first ones cannot be opened.

    Those stay among the inputs, so the run reads them, and rejects them or fails.
    """
    try:
        return open(inputs)
    except DataError as first:
        error, files = first, inputs.files
        for start in range(1, min(passable, _MOST_PASSED_FILES, len(files) - 1) + 1):
            if not str(error).startswith((f"{files[start - 1].path}:", f"{files[start - 1].path},")):
                break
            try:
                return replace(open(replace(inputs, files=files[start:])), inputs=inputs)
            except DataError as later:
                error = later
        raise


def with_used_outputs(query: OpenQuery, used: Collection[str]) -> OpenQuery:
    """The query as rows, with those of the names that are `_file`, `_row` or a folder's column as outputs too."""
    stored = sorted(set(used) - IMPLICIT_TYPES.keys())
    source = as_rows(query.source, [*stored, *(name for name in IMPLICIT_TYPES if name in used)])
    query = replace(query, source=source)
    unknown = [Declared(name, name) for name in stored if name not in query.types]
    if unknown and query.query.declared and not query.inputs.files:
        # With no files to read, these may be the columns of folders. The query then lacks their types.
        return replace(query, query=replace(query.query, declared=[*query.query.declared, *unknown]))
    return query


def _open_as_saved(
    job: Job, query: Query, inputs: Connector, saved: Sequence[Declared], used: Collection[str]
) -> OpenQuery:
    """Types that the job leaves open stay the `saved` ones of its earlier runs, whatever tonight's files suggest."""
    if query.declared is not None:
        by_name = {output.name: output for output in saved}
        declared = [_pinned(one, by_name.get(one.name, one)) for one in query.declared]
        # A partition folder's column may be used without being declared.
        undeclared = set(used) - {one.name for one in declared}
        declared += [one for one in saved if one.name in undeclared and one.column not in IMPLICIT_TYPES]
        return _open(job, query, inputs, declared)
    stored = [output for output in saved if output.column not in IMPLICIT_TYPES]
    if not stored or query.direct:
        return _open(job, query, inputs, None)
    with suppress(DataError):  # Such as a column of nulls, which its saved type makes readable.
        opened = _open(job, query, inputs, None)
        found = list(map(Declared.of, opened.source.outputs))
        # Other columns are kept, to be reported as an edit.
        of_folders = folder_types(opened.source).keys() - opened.types.keys()
        if found == stored or (found and opened.types.keys() != {one.name for one in stored} - of_folders):
            return opened
    return _open(job, query, inputs, stored)


def row_key(keys: RowsKeys) -> RowKey:
    return EntityKey.of(keys.feast) if keys.feast else KeyTemplate(keys.key or "")


def used_outputs(keys: RowsKeys) -> dict[str, str]:
    """Each output that the entry names, and which part of it does."""
    if keys.feast:
        return keys.feast.named_outputs
    return {
        **({keys.timestamp.output: "the timestamp"} if keys.timestamp else {}),
        **{output: f"the cell {quote(cell)}" for cell, output in (keys.cells or {}).items()},
        **dict.fromkeys(row_key(keys).fields, "the key"),
    }


def _pinned(output: Declared, saved: Declared) -> Declared:
    if output.column != saved.column:
        return output
    if output.width or output.is_list:
        return replace(output, type=output.type or saved.type)
    if output.type is None:
        return replace(output, type=saved.type, width=saved.width, is_list=saved.is_list)
    # Tonight's lists may all have one length by chance.
    return replace(output, is_list=saved.is_list and output.type != "json")


def _open(job: Job, query: Query, inputs: Connector, declared: list[Declared] | None) -> OpenQuery:
    try:
        source = inputs.open(declared, aligned=False, direct=query.direct)
    except ExpressionError as error:
        raise job._file.error((*query.location, *error.location), error.message) from None
    except JobError as error:
        raise job._file.error(query.location, str(error)) from error
    return OpenQuery(replace(query, declared=declared), inputs, source)


def check_names(job: Job, queries: Sequence[OpenQuery]) -> None:
    seen: set[str] = set()
    for one in queries:
        for name in one.types:
            if name in seen:
                raise job._file.error(
                    one.query.location,
                    f"another query also has an output called {quote(name)}, and each becomes one tensor.\n"
                    f'Rename one under "outputs", as in other_name: {{column: {quote(name)}}}.',
                )
            seen.add(name)
    for name, use in reserved_names({name: kind for one in queries for name, kind in one.types.items()}):
        raise job._file.error((), f'the name {quote(name)} is kept for {use}.\nRename it under "outputs".')
