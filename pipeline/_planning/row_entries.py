"""A job's `rows` entries: the query that each takes its rows from, and their layout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from slicebeam._base.text import quote, suggest
from slicebeam._columns.types import ValueType
from slicebeam._steps.entries import RowEntry, shared_cells
from slicebeam._steps.operator import Operator
from slicebeam.bigtable._layout.building import build_layout
from slicebeam.bigtable._layout.event_time import EventTime
from slicebeam.bigtable._layout.feast.layout import build_feast_layout
from slicebeam.bigtable._layout.row_layout import RowLayout
from slicebeam.errors import JobError
from slicebeam.pipeline._config.job import Job, RowsKeys
from slicebeam.pipeline._planning import operators
from slicebeam.pipeline._planning.sources import (
    OpenQuery,
    check_names,
    row_key,
    used_outputs,
    with_used_outputs,
)
from slicebeam.query._sources.as_rows import folder_types
from slicebeam.query._sources.implicit import IMPLICIT_TYPES


def check_templates(job: Job) -> None:
    """Done first, so that a slip in a key is reported without waiting for a pass over the input."""
    for index, keys in enumerate(job.rows):
        with job._file.blaming("rows", index):
            row_key(keys)


@dataclass(frozen=True)
class LaidOut:
    """The queries as the entries need them, the operators on those queries, and the entries over the result."""

    queries: Sequence[OpenQuery]
    operators: tuple[Operator, ...] = ()
    entries: tuple[RowEntry, ...] = ()


def lay_out_entries(job: Job, queries: Sequence[OpenQuery]) -> LaidOut:
    check_names(job, queries)
    entries = []
    for index, keys in enumerate(job.rows):
        with job._file.blaming("rows", index):
            entries.append((keys, _choose_query(job, keys, queries)))
    queries = [
        _as_rows_for(job, one, [keys for keys, query in entries if query == index])
        for index, one in enumerate(queries)
    ]
    check_names(job, queries)  # Now with _file, _row and the folders' columns.
    if operators.of_job(job) and any(one.lacks_types for one in queries):
        return LaidOut(queries)
    types = [one.types for one in queries]
    by_query = {operator.query: operator for operator in operators.bind(job, types)}
    by_query |= {one.operator.query: one.operator for one in queries if one.operator}
    for query, operator in by_query.items():
        types[query] = operator.row_types
    laid_out: list[RowEntry] = []
    for index, (keys, query) in enumerate(entries):
        if queries[query].lacks_types:
            continue
        with job._file.blaming("rows", index):
            if query in by_query:
                by_query[query].check_entry_kind(keys.delete, keys.timestamp is not None)
            _check_one_query(keys, query, queries, types)
            laid_out.append(_lay_out(keys, query, types[query], laid_out))
    for index, entry in enumerate(laid_out):
        if entry.query in by_query:
            with job._file.blaming("rows", index):
                by_query[entry.query].check_entry(entry, laid_out)
    return LaidOut(queries, tuple(by_query.values()), tuple(laid_out))


def _as_rows_for(job: Job, query: OpenQuery, entries: Sequence[RowsKeys]) -> OpenQuery:
    if operators.of_query(job, query.query.number) or not (entries or operators.of_job(job)):
        return query
    return with_used_outputs(query, {name for keys in entries for name in used_outputs(keys)})


def _check_one_query(
    keys: RowsKeys, own: int, queries: Sequence[OpenQuery], types: Sequence[Mapping[str, ValueType]]
) -> None:
    for name, user in used_outputs(keys).items():
        owner = next((index for index in (own, *range(len(types))) if name in types[index]), own)
        if owner != own:
            raise JobError(
                f"{user} uses {quote(name)}, an output of {_label(queries, owner)}, but these rows come from "
                f"{_label(queries, own)}.\n"
                'Build an entry from the outputs of one query, and name that query under "query".'
            )


def _label(queries: Sequence[OpenQuery], index: int) -> str:
    name = queries[index].query.name
    return f"query {quote(name) if name else index}"


def _lay_out(
    keys: RowsKeys, query: int, types: Mapping[str, ValueType], earlier: Sequence[RowEntry]
) -> RowEntry:
    layout = _layout(keys, types)
    rows = RowEntry(query, layout, "latest" if layout.ranked_by else keys.duplicates)
    for other in earlier:
        if (other.query, other.layout.key) == (query, layout.key) and (cells := shared_cells(rows, other)):
            raise JobError(
                f"an earlier entry has the same key, and also writes the cell {quote(min(cells))}.\n"
                "Give the two entries different key prefixes, families or qualifiers."
            )
    return rows


def _layout(keys: RowsKeys, types: Mapping[str, ValueType]) -> RowLayout:
    if keys.feast:
        return build_feast_layout(types, keys.feast)
    time = EventTime(keys.timestamp.output, keys.timestamp.unit) if keys.timestamp else None
    return build_layout(
        types, time=time, **keys.model_dump(exclude={"query", "timestamp", "duplicates", "feast"})
    )


def _choose_query(job: Job, keys: RowsKeys, queries: Sequence[OpenQuery]) -> int:
    fields = [field for field in row_key(keys).fields if field not in IMPLICIT_TYPES]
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
    offered = [outputs | folder_types(one.source).keys() for outputs, one in zip(names, queries, strict=True)]
    fitting = fitting or [index for index, columns in enumerate(offered) if set(fields) <= columns]
    # A query with no records has no known outputs, and may be the one that is meant.
    fitting = fitting or [index for index, one in enumerate(queries) if _has_unknown_outputs(job, one)][:1]
    # One with no files has no known folders either. It may be meant if the key uses no other query's output.
    users = [index for index, outputs in enumerate(names) if outputs & set(fields)]
    fitting = fitting or [index for index in users if not queries[index].inputs.files and len(users) == 1]
    if len(fitting) == 1:
        return fitting[0]
    every = [name for columns in offered for name in sorted(columns)]
    for field in fields:
        if field not in every:
            raise JobError(f"the key uses {quote(field)}, which is not an output.\n{suggest(field, every)}")
    owners = [
        f"{quote(field)} is an output of {_label(queries, index)}"
        for field in dict.fromkeys(fields)
        for index in users
        if field in names[index]
    ]
    raise JobError(
        f"the key does not tell which query these rows come from{': ' if owners else ''}{', and '.join(owners)}.\n"
        'Build it from the outputs of one query, and name that query under "query".'
    )


def _has_unknown_outputs(job: Job, query: OpenQuery) -> bool:
    return not query.types or (query.lacks_types and operators.of_query(job, query.query.number) is not None)
