"""What a dry run would export, as JSON."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from slicebeam._base import run_warnings
from slicebeam._base.shown_values import to_json
from slicebeam._columns.types import ValueType
from slicebeam._output.changes import Change, RowEncoder
from slicebeam._output.manifest import SNAPSHOT_COUNTS
from slicebeam._steps.descriptors import Checked
from slicebeam._steps.plan import Plan
from slicebeam._steps.pool.inline import run_inline
from slicebeam._steps.pool.pool import Pool
from slicebeam._steps.sink.measure_rows import MeasureRows
from slicebeam.bigtable._table.interface import Mutations
from slicebeam.checkpoint._chunks.list_pieces import VALUES_PIECE
from slicebeam.checkpoint._chunks.shard_file import VALID_SUFFIX, Chunk, read_chunk, tensor_shape
from slicebeam.pipeline._cli import hot_keys
from slicebeam.pipeline._cli.estimate import estimate
from slicebeam.pipeline._planning.planner import Planned
from slicebeam.reader._decoding.cell_history import decoded

_SAMPLE_ROWS = 3


def preview(planned: Planned, checked: Checked, pool: Pool) -> dict[str, Any]:
    plan, content = planned.plan, checked.changes.read()
    report, chunks, changes = checked.staged.report, checked.staged.read_chunks(), content.changes
    rejects, encoder = report.rejects, plan.encoder
    first = rejects[0].first if rejects else None
    entries: list[dict[str, Any]] = [
        _entry(plan, [change.with_unchanged for change in changes if change.entry == entry], entry, pool)
        | {"duplicates_policy": rows.duplicates}
        for entry, rows in enumerate(plan.entries)
    ]
    warnings = [
        f"rows.{number}: {entry['hot_spot']}, so writes would hit one tablet at a time. "
        'Add "salt: 16" there, or start the key with an output whose values are scattered.'
        for number, entry in enumerate(entries)
        if entry["hot_spot"]
    ]
    run_warnings.log(warnings)
    data = {
        "status": "checked",
        "table": plan.table.url,
        "timestamp_ms": encoder.timestamp_ms,
        "rows_read": report.rows_read,
        "rows_filtered": report.rows_filtered,
        "rows_rejected": sum(one.rows for one in rejects),
        "records_rejected": sum(one.records for one in rejects),
        "first_rejected": first and f"{first.place}: {first.reason}",
        "tensors": {name: _tensor(name, kind, chunks) for name, kind in plan.types.items()},
        "rows": entries,
        **{
            field: report.fields.get(field)
            for field in (*SNAPSHOT_COUNTS, "groups", "groups_suppressed", "stats", "checks")
        },
        "examples": report.examples or None,
        "estimate": estimate(planned, checked, content, [entry["bytes"] for entry in entries]),
        "warnings": [*report.warnings.values(), *warnings],
    }
    return to_json(data)


def _tensor(name: str, kind: ValueType, chunks: Sequence[Chunk]) -> dict[str, Any]:
    pieces, valid = [chunk.pieces[name] for chunk in chunks if name in chunk.pieces], name + VALID_SUFFIX
    rows = sum(piece.rows for piece in pieces)
    pieces += [chunk.pieces[name + VALUES_PIECE] for chunk in chunks if name + VALUES_PIECE in chunk.pieces]
    return {
        "type": kind.name,
        "shape": (rows, None) if kind.is_list else tensor_shape(kind, rows),
        "nulls": sum(
            read_chunk(chunk, {valid: ValueType("bool")})[valid].false_count
            for chunk in chunks
            if valid in chunk.pieces
        ),
        "bytes": sum(piece.size for piece in pieces),
    }


def _entry(plan: Plan, changes: Sequence[Change], entry: int, pool: Pool) -> dict[str, Any]:
    encoder = plan.encoder
    layout, rows = encoder.layouts[entry], sum(change.rows for change in changes)
    # At random, since keys may repeat a pattern at any fixed stride.
    drawn = np.sort(np.random.default_rng(0).choice(rows, min(rows, hot_keys.SAMPLED_KEYS), replace=False))
    shown = np.unique(np.linspace(0, rows - 1, min(rows, _SAMPLE_ROWS)).astype(int))
    stage = MeasureRows(plan.folder.scratch(), encoder, drawn, shown)
    measured = run_inline(lambda flow: flow.spread(stage), changes, pool)
    keys = measured.keys
    hot_spot = None
    if keys:
        field = layout.key.fields[0]
        hot_spot = hot_keys.hot_spot(
            layout.key, keys, read_chunk(changes[0].chunk, {field: encoder.types[field]})[field]
        )
    spread = hot_keys.spread(keys)
    return layout.describe(encoder.types) | {
        "rows": rows,
        "duplicates": sum(change.duplicates() for change in changes),
        "bytes": measured.total_bytes,
        "longest_key_bytes": measured.longest_key_bytes,
        "largest_row_bytes": measured.largest_row_bytes,
        "samples": [row for some in measured.whole_rows for row in _samples(encoder, entry, some)],
        "spread": spread and vars(spread),
        "hot_spot": hot_spot,
    }


def _samples(encoder: RowEncoder, entry: int, mutations: Mutations) -> Iterator[dict[str, Any]]:
    layout = encoder.layouts[entry]
    times = np.broadcast_to(mutations.timestamps_ms, len(mutations.keys))
    for row in range(len(times)):
        cells = {}
        for cell, (_, _, values) in zip(layout.cells, mutations.cells, strict=True):
            raw = values[row].as_py()
            format = layout.format_of(cell, encoder.types)
            cells[str(cell)] = None if raw is None else decoded(raw, format)
        yield {"key": mutations.keys[row].as_py(), "timestamp_ms": int(times[row]), "cells": cells}
