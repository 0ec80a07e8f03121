"""Appends checked rows to a shard's file, and their row keys to another."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING

import pyarrow as pa

from slicebeam._columns.batch import Batch, OnReject, Reject
from slicebeam._columns.types import ValueType
from slicebeam._steps.dataset import Dataset, new_shard_file
from slicebeam._steps.entries import compared_entries
from slicebeam._steps.exchange.key_files import KeyWriter
from slicebeam._steps.exchange.segments import new_segment_file
from slicebeam.bigtable._layout.row_layout import Fault, RowLayout

if TYPE_CHECKING:
    from slicebeam._steps.plan import Plan


def append_batches(
    plan: "Plan",
    query: int | None,
    types: Mapping[str, ValueType],
    batches: Iterable[Batch],
    on_reject: OnReject,
) -> Dataset:
    """Each batch becomes a chunk, less the rows that an entry of `query` cannot write. None is no query."""
    layouts = {number: entry.layout for number, entry in enumerate(plan.entries) if entry.query == query}
    compared = compared_entries(plan.entries) & layouts.keys()
    with ExitStack() as files:
        writer, key_writer = files.enter_context(new_shard_file(plan.folder.scratch())), None
        if compared:
            segments = files.enter_context(new_segment_file(plan.folder.scratch(), plan.sizes.segment_bytes))
            key_writer = KeyWriter(segments, with_fingerprints=plan.snapshot is not None)
        for read in batches:
            batch, keys = _good_rows(read, layouts, on_reject)
            if not batch.rows:
                continue
            writer.append(batch.columns)
            for entry, layout in layouts.items():
                writer.survey.note(entry, keys[entry], layout.times(batch.columns))
                if key_writer and entry in compared:
                    key_writer.add_keys(entry, layout, batch.columns, keys[entry])
            if key_writer:
                key_writer.end_batch(batch)
        return writer.finish(types, key_writer.finish() if key_writer else None)


def _good_rows(
    batch: Batch, entries: Mapping[int, RowLayout], on_reject: OnReject
) -> tuple[Batch, dict[int, pa.Array]]:
    """The rows that every entry can write, and their keys by entry."""
    keys = {entry: layout.keys(batch.columns) for entry, layout in entries.items()}
    faults = [
        fault for entry, layout in entries.items() for fault in layout.faults(batch.columns, keys[entry])
    ]
    if not faults:
        return batch, keys
    good = without_faults(batch, faults, on_reject)
    return good, {entry: layout.keys(good.columns) for entry, layout in entries.items()}


def without_faults(batch: Batch, faults: Iterable[Fault], on_reject: OnReject) -> Batch:
    first: dict[int, Fault] = {}
    for fault in faults:
        first.setdefault(fault.index, fault)
    for index, fault in sorted(first.items()):
        on_reject(Reject(batch.place(index), fault.reason, fault.remedy, key=fault.key))
    return batch.without(first)
