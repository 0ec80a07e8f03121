"""The parts of a job that decide what it exports, and how they differ from those that were saved."""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from google.protobuf import text_format

from slicebeam._base.text import printable, quote
from slicebeam._columns.types import Output, ValueType
from slicebeam._output.index import portable_table
from slicebeam.pipeline._config.job import Job
from slicebeam.pipeline._config.places import output_folder, table_url
from slicebeam.pipeline._planning import operators
from slicebeam.pipeline._planning.row_entries import LaidOut
from slicebeam.pipeline._planning.sources import OpenQuery, row_key
from slicebeam.query._interface.source import Declared

Signature = dict[str, Any]

_SHOWN_DIFFERENCES = 6


def sign(job: Job, laid_out: LaidOut, omitted: Collection[str] = ()) -> Signature:
    """What a later run compares its job with.

    It leaves out where the files lie, the order of outputs and entries, and what only decides whether a run fails.
    A query with no records yet has no outputs here, and its keys no cells.
    The `omitted` outputs and their cells are left out too.
    """

    def label(key: str, salt: int | None) -> str:
        return key + (f", salt {salt}" if salt else "")

    cells: dict[str, dict[str, str]] = {label(row_key(keys).text, keys.salt): {} for keys in job.rows}
    for layout in (entry.layout for entry in laid_out.entries):
        own = cells[label(layout.key.text, layout.key.salt)]
        time = f", at {layout.time.output} in {layout.time.unit}" if layout.time else ""
        own |= {
            str(cell): f"{cell.output or 'run'} as {layout.encoding_of(cell)}{time}"
            for cell in layout.cells
            if cell.output not in omitted
        }
        own |= {"delete": "true"} if layout.deletes else {}
    queries = laid_out.queries
    conditions = {str(index): keys.where for index, keys in enumerate(job.queries or ()) if keys.where}
    known = [
        [] if one.lacks_types else [output for output in one.source.outputs if output.name not in omitted]
        for one in queries
    ]
    return {
        "table": portable_table(table_url(job), output_folder(job)),
        "criteria": [
            text_format.MessageToString(one.query.selector.criteria, as_one_line=True) for one in queries
        ],
        "outputs": [{output.name: _signed(output) for output in own} for own in known],
        "rows": cells,
        **operators.signatures(job),
        # Only in a job that has any, so that other jobs keep their fingerprints.
        **({"where": conditions} if conditions else {}),
    }


def _signed(output: Output) -> list[Any]:
    # Only a list has the fourth item, so that other jobs keep their signatures and fingerprints.
    return [output.column, output.type.name, output.type.width, *[True] * output.type.is_list]


def saved_outputs(saved: Signature | None, query: int) -> list[Declared]:
    outputs = saved["outputs"][query] if saved and query < len(saved["outputs"]) else {}
    return [Declared.of(Output(name, column, ValueType(*kind))) for name, (column, *kind) in outputs.items()]


def added_outputs(saved: Signature, queries: Sequence[OpenQuery]) -> list[Output]:
    """Those that the queries have gained since."""
    return [
        output
        for one, known in zip(queries, saved["outputs"], strict=False)
        for output in one.source.outputs
        if known and output.name not in known
    ]


def differences(saved: Signature, current: Signature) -> str:
    """A line for each difference, or the empty string."""
    lines = [
        f"\n  {label}: saved {_shown(old)}, current {_shown(new)}"
        for label, old, new in _pairs(saved, current)
        if old != new
    ]
    more = f"\n  and {len(lines) - _SHOWN_DIFFERENCES:,} more" if len(lines) > _SHOWN_DIFFERENCES else ""
    return "".join(lines[:_SHOWN_DIFFERENCES]) + more


def _pairs(saved: Signature, current: Signature) -> Iterator[tuple[str, Any, Any]]:
    def described(outputs: dict[str, list[Any]], name: str) -> str | None:
        if name not in outputs:
            return None
        column, *kind = outputs[name]
        return str(ValueType(*kind)) + (f" from {column}" if column != name else "")

    yield "table", saved["table"], current["table"]
    yield "row keys", sorted(saved["rows"]), sorted(current["rows"])
    for key in operators.KEYS:
        old, new = saved.get(key, {}), current.get(key, {})
        for name in old | new:
            yield f"{key}.{name}", old.get(name), new.get(name)
    yield "number of queries", len(saved["outputs"]), len(current["outputs"])
    for query, (old, new) in enumerate(zip(saved["outputs"], current["outputs"], strict=False)):
        yield f"queries.{query}.criteria", saved["criteria"][query], current["criteria"][query]
        was, now = (one.get("where", {}).get(str(query)) for one in (saved, current))
        yield f"queries.{query}.where", was, now
        for name in old | new if old and new else ():
            yield f"queries.{query}, output {quote(name)}", described(old, name), described(new, name)
    for key in saved["rows"].keys() & current["rows"].keys():
        old, new = saved["rows"][key], current["rows"][key]
        for cell in old | new if old and new else ():
            yield f"rows {quote(key)}, {quote(cell)}", old.get(cell), new.get(cell)


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return " and ".join(map(_shown, value)) or "none"
    return "none" if value in (None, "") else printable(json.dumps(value, ensure_ascii=False))
