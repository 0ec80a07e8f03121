"""A job's queries, from `queries` or from `plan`: their inputs, their outputs, and the rows made of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from slicebeam import _files
from slicebeam._columns import FILE_COLUMN, ROW_COLUMN, ValueType
from slicebeam._text import listed, quote, suggest
from slicebeam.bigtable._build_layout import build_layout
from slicebeam.bigtable._keys import KeyTemplate
from slicebeam.bigtable._times import EventTime
from slicebeam.checkpoint._chunks import VALID_SUFFIX
from slicebeam.errors import JobError
from slicebeam.pipeline._job import Job, RowsKeys
from slicebeam.pipeline._run import Rows, shared_cells
from slicebeam.pipeline._sparse import Sparse, find_sparse
from slicebeam.pipeline._yaml import Location
from slicebeam.protos.plan_pb2 import ExampleSelector
from slicebeam.query import _factories
from slicebeam.query._items import FILES, Items
from slicebeam.query._listing import list_inputs
from slicebeam.query._open import open_source
from slicebeam.query._plan_file import NO_MINIMUM, RowMinimum, load_plan, planned_queries
from slicebeam.query._selector import build_selector
from slicebeam.query._source import Declared, InputFile, Source

IMPLICIT = (FILE_COLUMN, ROW_COLUMN)


class NoInputError(JobError):
    """A source matches nothing."""


@dataclass(frozen=True)
class Query:
    location: Location
    name: str | None
    selector: ExampleSelector
    declared: list[Declared] | None
    # The name of a direct query's tensor.
    direct: str | None = None
    minimum: RowMinimum = NO_MINIMUM
    format: str | None = None
    options: Mapping[str, Any] | None = None
    ready: str | None = None


@dataclass(frozen=True)
class Inputs:
    """What a query reads. A factory's answer counts as one file."""

    files: list[InputFile]
    items: Items = FILES


def read_queries(job: Job) -> list[Query]:
    if job.plan is not None:
        with job._file.blaming("plan"):
            path = job._file.resolve(job.plan)
            return [
                Query(
                    ("plan",),
                    None,
                    one.selector,
                    None if one.direct else one.declared,
                    one.direct,
                    one.minimum,
                )
                for one in planned_queries(load_plan(path), path)
            ]
    queries: list[Query] = []
    for index, keys in enumerate(job.queries or ()):
        if keys.name is not None and keys.name in (query.name for query in queries):
            raise job._file.error(("queries", index, "name"), "another query has this name.\nRename one.")
        declared = keys.outputs and [
            Declared(name, output.column or name, output.type, output.width, output.required)
            for name, output in keys.outputs.items()
        ]
        with job._file.blaming("queries", index, "criteria"):
            selector = build_selector(keys.source, keys.criteria)
        options = keys.csv.model_dump() if keys.csv else None
        queries.append(
            Query(
                ("queries", index),
                keys.name,
                selector,
                declared or None,
                format=keys.format,
                options=options,
                ready=keys.ready,
            )
        )
    return queries


def find_inputs(job: Job, query: Query, may_be_empty: bool = False) -> Inputs:
    """Files that match a source without criteria are read as files, so that no factory need be imported."""
    selector = query.selector
    has_criteria = selector.HasField("criteria")
    if not has_criteria and (files := _matching_files(job, selector.collection_uri)):
        return Inputs(files)
    installed = _factories.installed_names()
    with job._file.blaming(*query.location):
        factory = _factories.first_to_handle(map(_factories.load_factory, installed), selector)
    if factory is not None:
        items = _factories.FactoryItems(factory.name, selector.SerializeToString())
        return Inputs([_factories.factory_input(factory.name, selector)], items)
    unhandled = f"no factory can handle {quote(selector.collection_uri)} (installed: {listed(installed)})"
    if has_criteria and job.plan is None:
        raise job._file.error(
            query.location,
            f"{unhandled}, and only a factory reads criteria.\n"
            'Install the factory\'s package, or remove "criteria" to read files.',
        )
    # A plan's criteria may have been answered elsewhere, by whatever wrote the files.
    if has_criteria and (files := _matching_files(job, selector.collection_uri)):
        return Inputs(files)
    if may_be_empty and _files.has_store(selector.collection_uri):
        return Inputs([])
    message = (
        f"no file matches {job._file.resolve(selector.collection_uri)}"
        + (f", and {unhandled}" if installed or not _files.has_store(selector.collection_uri) else "")
        + ".\nCheck the source. A relative path starts at the job file's folder."
    )
    raise NoInputError(str(job._file.error(query.location, message)))


def _matching_files(job: Job, source: str) -> list[InputFile]:
    return list_inputs(job._file.resolve(source)) if source and _files.has_store(source) else []


def open_query(
    job: Job, query: Query, inputs: Inputs, aligned: bool = False, implicit: Sequence[str] = ()
) -> Source:
    with job._file.blaming(*query.location):
        return open_source(
            inputs.files,
            query.declared,
            aligned=aligned,
            implicit=implicit,
            # With nothing to read, there is nothing to ask for the types either.
            items=inputs.items if inputs.files else FILES,
            direct=query.direct,
            format=query.format if inputs.files else "results",
            options=query.options,
        )


def open_queries(
    job: Job, queries: Sequence[Query], inputs: Sequence[Inputs]
) -> tuple[tuple[Source, ...], tuple[Rows, ...], Sparse | None]:
    """A source for each query, the `rows` entries laid out over them, and the sparse table between the two."""

    def opened(index: int, used_by: Sequence[RowsKeys]) -> Source:
        used = [
            name for keys in used_by for name in (*KeyTemplate(keys.key).fields, *(keys.cells or {}).values())
        ]
        return open_query(
            job,
            queries[index],
            inputs[index],
            bool(used_by or job.sparse),
            [name for name in IMPLICIT if name in used],
        )

    # With several queries, a key is matched to one by its fields, so the outputs must be known first.
    names = [_names(opened(index, [])) for index in range(len(queries))] if len(queries) > 1 else [[]]
    _check_names(job, queries, names)
    chosen = []
    for index, keys in enumerate(job.rows):
        with job._file.blaming("rows", index):
            chosen.append(_choose_query(keys, queries, names))
    sources = tuple(
        opened(index, [keys for keys, query in zip(job.rows, chosen, strict=True) if query == index])
        for index in range(len(queries))
    )
    _check_names(job, queries, [_names(source) for source in sources])
    by_query = [{output.name: output.type for output in source.outputs} for source in sources]
    sparse = None
    if job.sparse and not any(map(lacks_types, queries, sources)):
        with job._file.blaming("sparse"):
            sparse = find_sparse(job.sparse, by_query)
        by_query[sparse.query] = sparse.row_types
    rows: list[Rows] = []
    for index, (keys, query) in enumerate(zip(job.rows, chosen, strict=True)):
        if lacks_types(queries[query], sources[query]) or (job.sparse and not sparse):
            continue
        with job._file.blaming("rows", index):
            if sparse and query == sparse.query and (keys.delete or keys.timestamp):
                raise JobError('the rows of a sparse table take neither "delete" nor event time.\nRemove it.')
            rows.append(_lay_out(keys, query, by_query[query], rows))
    return sources, tuple(rows), sparse


def _lay_out(keys: RowsKeys, query: int, types: Mapping[str, ValueType], earlier: Sequence[Rows]) -> Rows:
    time = EventTime(keys.timestamp.output, keys.timestamp.unit) if keys.timestamp else None
    layout = build_layout(types, time=time, **keys.model_dump(exclude={"query", "timestamp", "duplicates"}))
    rows = Rows(query, layout, keys.duplicates)
    for other in earlier:
        if (other.query, other.layout.key) == (query, layout.key) and (cells := shared_cells(rows, other)):
            raise JobError(
                f"an earlier entry has the same key, and also writes the cell {quote(min(cells))}.\n"
                "Give the two entries different key prefixes, families or qualifiers."
            )
    return rows


def _names(source: Source) -> list[str]:
    return [output.name for output in source.outputs]


def lacks_types(query: Query, source: Source) -> bool:
    """Whether the files hold no record from which to take the types, and so no row either."""
    if query.declared is None:
        return set(_names(source)) <= set(IMPLICIT)
    return not {output.name for output in query.declared} <= set(_names(source))


def _choose_query(keys: RowsKeys, queries: Sequence[Query], names: Sequence[Sequence[str]]) -> int:
    fields = [field for field in KeyTemplate(keys.key).fields if field not in IMPLICIT]
    if keys.query is not None:
        known = {str(index): index for index in range(len(queries))}
        known |= {query.name: index for index, query in enumerate(queries) if query.name}
        if keys.query not in known:
            raise JobError(f"no query is called {quote(keys.query)}.\n{suggest(keys.query, known)}")
        return known[keys.query]
    if len(queries) == 1:
        return 0
    fitting = [index for index, outputs in enumerate(names) if set(fields) <= set(outputs)]
    # A query with no records has no known outputs, and may be the one that is meant.
    fitting = fitting or [index for index, outputs in enumerate(names) if not outputs][:1]
    if len(fitting) == 1:
        return fitting[0]
    every = [name for outputs in names for name in outputs]
    for field in fields:
        if field not in every:
            raise JobError(f"the key uses {quote(field)}, which is not an output.\n{suggest(field, every)}")
    raise JobError(
        "the key does not tell which query these rows come from.\n"
        'Build it from the outputs of one query, and name that query under "query".'
    )


def _check_names(job: Job, queries: Sequence[Query], names: Sequence[Sequence[str]]) -> None:
    seen: set[str] = set()
    for query, outputs in zip(queries, names, strict=True):
        for name in outputs:
            if name in seen:
                raise job._file.error(
                    query.location,
                    f"another query also has an output called {quote(name)}, and each becomes one tensor.\n"
                    f'Rename one under "outputs", as in other_name: {{column: {quote(name)}}}.',
                )
            seen.add(name)
    for name in seen:
        if name + VALID_SUFFIX in seen:
            raise job._file.error(
                (),
                f"the name {quote(name + VALID_SUFFIX)} is kept for the nulls of output {quote(name)}.\n"
                'Rename it under "outputs".',
            )
