"""Draws a sample of the rows that go to Feast's store, and warns if Feast's readers may not get them."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from slicebeam._columns import arrays
from slicebeam._output.changes import ChangeSet
from slicebeam._output.index import StoredChanges
from slicebeam._steps.plan import Plan
from slicebeam.bigtable._client.opening import open_table, reader_of
from slicebeam.bigtable._layout.feast.layout import FAMILY, FeastLayout
from slicebeam.bigtable._layout.feast.traps import find_traps, unit_warnings
from slicebeam.bigtable._layout.row_layout import Columns
from slicebeam.checkpoint._chunks.shard_file import read_chunk
from slicebeam.errors import JobError

# Each chunk has to be read whole, so the rows come from only a few.
_CHUNKS, _ROWS = 8, 128


def feast_warnings(plan: Plan, changes: StoredChanges) -> Iterator[str]:
    layouts = {
        number: layout
        for number, layout in enumerate(plan.encoder.layouts)
        if isinstance(layout, FeastLayout)
    }
    if not layouts:
        return
    content = changes.read()
    for number, layout in layouts.items():
        if sample := _sample(content, number, layout):
            for warning in (*unit_warnings(layout, sample), *_of_table(plan, layout, sample)):
                yield f"rows.{number}: {warning}"


def _of_table(plan: Plan, layout: FeastLayout, sample: Columns) -> Iterator[str]:
    assert plan.table.url is not None
    record, settings = plan.history.record, plan.table.settings
    run_ms, is_first_run = None if record.backfill else record.timestamp_ms, plan.checks.baseline is None
    with open_table(plan.table.url, settings) as table:
        if plan.table.may_create and FAMILY not in (table.families() or ()):
            return
        try:
            yield from find_traps(reader_of(table, settings), layout, sample, run_ms, is_first_run)
        except JobError as error:  # Credentials may be allowed to write, and not to read.
            cause = str(error).partition("\n")[0]
            yield f"the table was not sampled for newer cells or other forms of the keys: {cause}"


def _sample(content: ChangeSet, entry: int, layout: FeastLayout) -> Columns:
    """Empty if the entry has no rows."""
    names = filter(None, [*layout.key.fields, layout.ranked_by, *layout.config.timestamps])
    types, random = {name: content.encoder.types[name] for name in names}, np.random.default_rng(0)
    changes = [
        one.with_unchanged for one in content.changes if one.entry == entry and one.with_unchanged.rows
    ]
    chosen, parts = random.permutation(len(changes))[:_CHUNKS], []
    for number in chosen:
        rows = random.permutation(np.flatnonzero(changes[number].sent()))[: _ROWS // len(chosen)]
        columns = read_chunk(changes[number].chunk, types)
        parts.append({name: column.take(arrays.from_numpy(rows)) for name, column in columns.items()})
    return {name: pa.concat_arrays([part[name] for part in parts]) for name in types if parts}
