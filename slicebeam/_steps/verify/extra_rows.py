"""The steps that scan a snapshot's table for the job's cells in rows that its checkpoint lacks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slicebeam._columns import arrays
from slicebeam._output.changes import CellSet, Change, Operation, RowEncoder, cell_set, cell_set_id
from slicebeam._steps.exchange.key_records import ROW_RECORD, Origin, key_records
from slicebeam._steps.exchange.records import Records
from slicebeam._steps.exchange.routing import Exchange, PartitionTask
from slicebeam._steps.exchange.segments import Segment, new_segment_file
from slicebeam._steps.stage import Flow, Stage
from slicebeam._steps.stored_rows.catalog import Catalog
from slicebeam._steps.stored_rows.listing import with_stored_rows
from slicebeam._steps.stored_rows.matching import Matcher
from slicebeam._steps.stored_rows.raw_changes import save_raw_changes
from slicebeam._steps.verify.expected import Expected, Verification
from slicebeam.bigtable._client.opening import open_reader
from slicebeam.bigtable._table.reading import Cells, KeyRange, Selection, column_name, covering


def with_extra_rows(work: Verification, encoder: RowEncoder, expected: Flow[Expected]) -> Flow[Expected]:
    keys = with_stored_rows(work.catalog, work.scratch, work.sizes, expected.spread(ScanTable(work, encoder)))
    return keys.spread(FindExtra(work, encoder))


def _cell_groups(encoder: RowEncoder, catalog: Catalog) -> dict[CellSet, list[int]]:
    """The job's cells in groups, each with the entries that write it. Any row has all of a group's cells or none.

    That goes for a row too that was carried over from before a column was added.
    """
    entries, groups = list(map(cell_set, encoder.layouts)), defaultdict(list)
    cell_sets = [set(cells) for cells in catalog.cell_sets.values()]
    for cell in sorted(set(chain(*entries))):
        groups[tuple(cell in cells for cells in cell_sets)].append(cell)
    return {
        tuple(group): [entry for entry, cells in enumerate(entries) if group[0] in cells]
        for group in groups.values()
    }


def _column_names(cells: CellSet) -> list[bytes]:
    return [column_name(family, qualifier.encode()) for family, qualifier in cells]


class ScanTable(Stage[Expected, KeyRange, list[Segment], Exchange[Expected]]):
    """Makes a record for each key that the job could make, and each group of its cells that is found there."""

    id = "scan"

    def __init__(self, work: Verification, encoder: RowEncoder) -> None:
        super().__init__(work.scratch)
        self._work, self._encoder, self._groups = work, encoder, _cell_groups(encoder, work.catalog)

    def plan(self, given: Expected) -> list[KeyRange]:
        apart = covering(layout.key_range() for layout in self._encoder.layouts)
        with open_reader(self._work.table, self._work.settings) as reader:
            cuts = reader.sample_keys(self._work.sizes.shard_bytes)
        return [piece for one in apart for piece in one.split(cuts)]

    def work(self, task: KeyRange) -> list[Segment]:
        selection = Selection(_column_names(tuple(chain(*self._groups))), is_most_of_the_row=True)
        with (
            open_reader(self._work.table, self._work.settings) as reader,
            new_segment_file(self.scratch, self._work.sizes.segment_bytes) as writer,
        ):
            for cells in reader.read(task, selection):
                for records in self._records(cells):
                    writer.add(records)
        return writer.segments

    def gather(self, given: Expected, results: list[list[Segment]]) -> Exchange[Expected]:
        return Exchange(given, ROW_RECORD, tuple(chain(*results)))

    def _records(self, cells: Cells) -> Iterator[Records]:
        for group, entries in self._groups.items():
            keys = pc.unique(cells.of_columns(_column_names(group)).keys)
            layouts = (self._encoder.layouts[entry] for entry in entries)
            is_ours = np.logical_or.reduce([one.owns(keys, self._encoder.types) for one in layouts])
            yield key_records(
                ROW_RECORD, keys.filter(arrays.from_numpy(is_ours)), cell_set=cell_set_id(group)
            )


# Removals, and the number of keys in them.
_Extra = tuple[Sequence[Change], int]


class FindExtra(Stage[Exchange[Expected], PartitionTask, _Extra, Expected]):
    id = "find-extra"

    def __init__(self, work: Verification, encoder: RowEncoder) -> None:
        super().__init__(work.scratch)
        self._matcher = Matcher(work.catalog.with_cell_sets(_cell_groups(encoder, work.catalog)).cell_sets)
        self._chunk_rows = work.sizes.chunk_rows

    def plan(self, given: Exchange[Expected]) -> list[PartitionTask]:
        return given.tasks()

    def work(self, task: PartitionTask) -> _Extra:
        changes, rows = [], 0
        for partition in task.partitions():
            records = partition.read()
            is_stored = records["origin"] == Origin.STORED
            if removals := list(self._matcher.removals(records.where(~is_stored), records.where(is_stored))):
                rows += len(pc.unique(pa.concat_arrays([one.keys for one in removals])))
                changes += save_raw_changes(self.scratch, Operation.REMOVE, removals, self._chunk_rows)
        return changes, rows

    def gather(self, given: Exchange[Expected], results: list[_Extra]) -> Expected:
        extra = [change for changes, _ in results for change in changes]
        return replace(given.context, extra=extra, extra_rows=sum(rows for _, rows in results))
