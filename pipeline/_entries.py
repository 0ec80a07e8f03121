"""A job's `rows` entries: the query that each takes its rows from, and their layout."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from slicebeam._columns import ValueType
from slicebeam._text import quote, suggest
from slicebeam.bigtable._build_layout import build_layout
from slicebeam.bigtable._keys import KeyTemplate
from slicebeam.bigtable._times import EventTime
from slicebeam.errors import JobError
from slicebeam.pipeline import _sparse_plan
from slicebeam.pipeline._job import Job, RowsKeys
from slicebeam.pipeline._run import Rows, shared_cells
from slicebeam.pipeline._sources import OpenQuery, check_names
from slicebeam.pipeline._sparse import Sparse, find_sparse
from slicebeam.query._as_rows import as_rows
from slicebeam.query._implicit import IMPLICIT_TYPES


def check_templates(job: Job) -> None:
    """So that a typing error does not wait for a pass over the input."""
    for index, keys in enumerate(job.rows):
        with job._file.blaming("rows", index):
            KeyTemplate(keys.key)


def lay_out_entries(
    job: Job, queries: Sequence[OpenQuery]
) -> tuple[list[OpenQuery], tuple[Rows, ...], Sparse | None]:
    """The queries as the entries need them, the entries laid over those, and the sparse table between the two."""
    check_names(job, queries)
    entries = []
    for index, keys in enumerate(job.rows):
        with job._file.blaming("rows", index):
            entries.append((keys, _choose_query(keys, queries)))
    queries = [
        _serving(job, one, [keys for keys, query in entries if query == index])
        for index, one in enumerate(queries)
    ]
    check_names(job, queries)  # Now with _file and _row.
    by_query, sparse = [one.types for one in queries], None
    if job.sparse:
        if any(one.lacks_types for one in queries):
            return queries, (), None
        with job._file.blaming("sparse"):
            sparse = find_sparse(job.sparse, by_query)
        by_query[sparse.query] = sparse.row_types
    rows: list[Rows] = []
    for index, (keys, query) in enumerate(entries):
        if queries[query].lacks_types:
            continue
        with job._file.blaming("rows", index):
            if sparse and query == sparse.query and (keys.delete or keys.timestamp):
                raise JobError('the rows of a sparse table take neither "delete" nor event time.\nRemove it.')
            rows.append(_lay_out(keys, query, by_query[query], rows))
    if sparse:
        _sparse_plan.check_rows(job, sparse, rows)
    return queries, tuple(rows), sparse


def _serving(job: Job, query: OpenQuery, entries: Sequence[RowsKeys]) -> OpenQuery:
    if not entries and not job.sparse:
        return query
    used = {
        name for keys in entries for name in (*KeyTemplate(keys.key).fields, *(keys.cells or {}).values())
    }
    return replace(query, source=as_rows(query.source, [name for name in IMPLICIT_TYPES if name in used]))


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


def _choose_query(keys: RowsKeys, queries: Sequence[OpenQuery]) -> int:
    fields = [field for field in KeyTemplate(keys.key).fields if field not in IMPLICIT_TYPES]
    if keys.query is not None:
        known = {str(index): index for index in range(len(queries))}
        known |= {one.query.name: index for index, one in enumerate(queries) if one.query.name}
        if keys.query not in known:
            raise JobError(f"no query is called {quote(keys.query)}.\n{suggest(keys.query, known)}")
        return known[keys.query]
    if len(queries) == 1:
        return 0
    names = [one.types.keys() for one in queries]
    fitting = [index for index, outputs in enumerate(names) if set(fields) <= outputs]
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
