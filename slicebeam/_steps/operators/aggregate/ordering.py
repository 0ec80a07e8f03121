"""Puts whole groups in the order of their keys, and writes them as the query's Dataset.

A sample of the keys is cut into ranges of about one partition's size. An exchange brings each range's groups to one
worker, which sorts them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slicebeam._columns import arrays
from slicebeam._columns.batch import Batch, origins_of, rebatch
from slicebeam._steps.appending import append_batches
from slicebeam._steps.dataset import Dataset
from slicebeam._steps.descriptors import Staged
from slicebeam._steps.exchange.routing import Combine, Exchange, PartitionTask
from slicebeam._steps.exchange.segments import (
    ALL_BUCKETS,
    BUCKET_SHIFT,
    Segment,
    new_segment_file,
    read_segment,
)
from slicebeam._steps.operators.aggregate.group_records import from_records, record_type
from slicebeam._steps.operators.aggregate.grouping import Grouping
from slicebeam._steps.operators.aggregate.merging import WholeGroups
from slicebeam._steps.plan import Plan
from slicebeam._steps.rejects import RejectLog, Rejects, check_total
from slicebeam._steps.stage import Flow, Stage


def order_groups(plan: Plan, grouping: Grouping, query: int, groups: Flow[WholeGroups]) -> Flow[Staged]:
    ranged = groups.spread(SplitIntoRanges(plan, grouping))
    combined = ranged.spread(Combine(plan.folder.scratch(), plan.sizes, "combine-ranges"))
    return combined.spread(WriteGroups(plan, grouping, query))


@dataclass(frozen=True)
class _Ranged:
    staged: Staged
    # For each range, the number of groups before it.
    first_rows: list[int]


@dataclass(frozen=True)
class _Splitting:
    segment: Segment
    # The first key of each range but the first.
    bounds: pa.RecordBatch


@dataclass(frozen=True)
class _Split:
    segments: list[Segment]
    # By range.
    counts: NDArray[np.int64]


class SplitIntoRanges(Stage[WholeGroups, _Splitting, _Split, Exchange[_Ranged]]):
    """Groups that fit one partition are one range already, and need no task."""

    id = "order"

    def __init__(self, plan: Plan, grouping: Grouping) -> None:
        super().__init__(plan.folder.scratch())
        self._plan, self._schema = plan, grouping.schema

    def plan(self, given: WholeGroups) -> list[_Splitting]:
        size = sum(segment.size for segment in given.segments)
        count = min(
            size // self._plan.sizes.partition_bytes + 1, len(ALL_BUCKETS), sum(map(len, given.samples))
        )
        if count < 2:
            return []
        sample = pa.concat_batches(given.samples)
        order = self._schema.order(sample).take(arrays.from_numpy(np.arange(1, count) * len(sample) // count))
        return [_Splitting(segment, sample.take(order)) for segment in given.segments]

    def work(self, task: _Splitting) -> _Split:
        self._plan.renew_lease()
        schema, bounds = self._schema, len(task.bounds)
        records = read_segment(task.segment, record_type(schema), ALL_BUCKETS)
        keys = from_records(schema, records).select(list(schema.keys))
        # Sorted together with the bounds, each key follows as many of them as its range's number.
        order = arrays.to_numpy(schema.order(pa.concat_batches([task.bounds, keys])))
        ranges = np.empty(len(order), np.int64)
        ranges[order] = np.cumsum(order < bounds)
        records.fields["hash"] = ranges[bounds:] << BUCKET_SHIFT
        with new_segment_file(self.scratch, 0) as writer:
            writer.buckets = range(bounds + 1)
            writer.add(records)
        return _Split(writer.segments, np.bincount(ranges[bounds:], minlength=bounds + 1))

    def gather(self, given: WholeGroups, results: list[_Split]) -> Exchange[_Ranged]:
        segments = [segment for one in results for segment in one.segments] or given.segments
        counts = np.sum([one.counts for one in results], axis=0).tolist() if results else [0]
        ranged = _Ranged(given.staged, list(accumulate(counts, initial=0)))
        ranges = [range(number, number + 1) for number in range(len(counts))]
        return Exchange(ranged, record_type(self._schema), tuple(segments), ranges=(ranges,))


@dataclass(frozen=True)
class _Writing:
    ranges: PartitionTask
    first_row: int


@dataclass(frozen=True)
class _Written:
    dataset: Dataset
    rejects: Rejects


class WriteGroups(Stage[Exchange[_Ranged], _Writing, _Written, Staged]):
    """A group that Bigtable could not hold is a reject, as any other row is."""

    id = "append-groups"

    def __init__(self, plan: Plan, grouping: Grouping, query: int) -> None:
        super().__init__(plan.folder.scratch())
        self._plan, self._grouping, self._query = plan, grouping, query

    def plan(self, given: Exchange[_Ranged]) -> list[_Writing]:
        return [_Writing(task, given.context.first_rows[task.ranges[0].start]) for task in given.tasks()]

    def work(self, task: _Writing) -> _Written:
        plan, rejects = self._plan, RejectLog(self._plan.max_rejected)
        dataset = append_batches(plan, self._query, self._grouping.types, self._batches(task), rejects.add)
        return _Written(dataset, rejects.save(self.scratch))

    def gather(self, given: Exchange[_Ranged], results: list[_Written]) -> Staged:
        staged = given.context.staged
        rejects = (*staged.report.rejects, *(one.rejects for one in results if one.rejects.first))
        check_total(rejects, self._plan.max_rejected)
        dataset = Dataset.joined(self._grouping.types, (one.dataset for one in results))
        return replace(
            staged.with_dataset(self._query, dataset), report=replace(staged.report, rejects=rejects)
        )

    def _batches(self, task: _Writing) -> Iterator[Batch]:
        schema, row = self._grouping.schema, task.first_row
        for partition in task.ranges.partitions():
            groups = from_records(schema, partition.read())
            columns = self._grouping.outputs(groups.take(schema.order(groups)))
            origins = origins_of(0, np.arange(row, row + len(groups)))
            row += len(groups)
            batch = Batch(columns, [f"The groups of query {self._query}"], origins)
            for part in rebatch([batch], self._plan.sizes.chunk_rows):
                self._plan.renew_lease()
                yield part
