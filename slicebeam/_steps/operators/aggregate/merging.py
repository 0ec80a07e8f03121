"""From each shard's rows to whole groups.

A shard gives partial groups, which an exchange brings together by key. Contributors take an exchange of their own, by
key and contributor, so that a key which most of them have is still spread over the workers. What comes of that is one
more set of partial groups.
"""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pyarrow as pa

from slicebeam._base.text import quote
from slicebeam._columns import arrays
from slicebeam._columns.batch import Batch
from slicebeam._steps import progress
from slicebeam._steps.descriptors import Staged
from slicebeam._steps.exchange.routing import Combine, Exchange, Partition, PartitionTask
from slicebeam._steps.exchange.segments import Segment, new_segment_file
from slicebeam._steps.operators.aggregate.folding import GroupBuffer, GroupSchema
from slicebeam._steps.operators.aggregate.group_records import from_records, record_type, to_records
from slicebeam._steps.operators.aggregate.grouping import Grouping
from slicebeam._steps.plan import Plan
from slicebeam._steps.stage import Flow, Stage

# The more rows are folded at once, the fewer partial groups there are to exchange. This many segments' worth are held.
_HELD_SEGMENTS = 3
# If the first rows hardly repeat a key, holding more of them would only cost memory. They are written at once.
_TRIAL_ROWS, _MOSTLY_DISTINCT = 250_000, 0.95
# Each partition's share of the keys from which the ranges of the final order are chosen.
_SAMPLED_KEYS = 64


@dataclass(frozen=True)
class Partials:
    """What one shard has written."""

    groups: list[Segment]
    pairs: list[Segment]


@dataclass(frozen=True)
class WholeGroups:
    """The groups that are not suppressed, in no order."""

    staged: Staged
    segments: list[Segment]
    samples: list[pa.RecordBatch]


class _PartialWriter:
    def __init__(self, plan: Plan, schema: GroupSchema, files: ExitStack) -> None:
        self._schema, self._buffer = schema, GroupBuffer(schema, _HELD_SEGMENTS * plan.sizes.segment_bytes)
        self._file = files.enter_context(new_segment_file(plan.folder.scratch(), plan.sizes.segment_bytes))

    def add(self, groups: pa.RecordBatch) -> None:
        before = self._buffer.rows_added
        self._buffer.add(groups)
        rows = self._buffer.rows_added
        is_trial = before < _TRIAL_ROWS <= rows
        if self._buffer.is_full or (is_trial and len(self._buffer.fold()) > _MOSTLY_DISTINCT * rows):
            self._write()

    def finish(self) -> list[Segment]:
        self._write()
        self._file.flush()
        return self._file.segments

    def _write(self) -> None:
        self._file.add(to_records(self._schema, self._buffer.take()))


def write_partials(plan: Plan, grouping: Grouping, batches: Iterable[Batch]) -> tuple[Partials, int]:
    """Also returns the number of rows."""
    rows = 0
    with ExitStack() as files:
        groups = _PartialWriter(plan, grouping.schema, files)
        pairs = _PartialWriter(plan, grouping.pair_schema, files) if grouping.contributor else None
        for batch in batches:
            rows += batch.rows
            groups.add(grouping.groups_of(batch.columns, batch.rows))
            if pairs:
                pairs.add(grouping.pairs_of(batch.columns, batch.rows))
        return Partials(groups.finish(), pairs.finish() if pairs else []), rows


def merge_groups(plan: Plan, grouping: Grouping, query: int, staged: Flow[Staged]) -> Flow[WholeGroups]:
    partials = staged.apply("list-groups", _ListPartials(plan, grouping, query))
    if grouping.contributor:
        partials = partials.spread(Combine(plan.folder.scratch(), plan.sizes, "combine-pairs"))
        partials = partials.spread(CountContributors(plan, grouping, query))
    combined = partials.spread(Combine(plan.folder.scratch(), plan.sizes, "combine-groups"))
    return combined.spread(MergeGroups(plan, grouping))


@dataclass(frozen=True)
class _ListPartials:
    plan: Plan
    grouping: Grouping
    query: int

    def __call__(self, staged: Staged) -> Exchange[Staged]:
        progress.start(self.plan.folder.output, MergeGroups.id, "Aggregating")
        if not self.grouping.contributor:
            return _by_key(self.grouping, staged, self.query, [])
        pairs = (segment for one in staged.datasets[self.query].partials for segment in one.pairs)
        return Exchange(staged, record_type(self.grouping.pair_schema), tuple(pairs))


def _by_key(grouping: Grouping, staged: Staged, query: int, counts: Iterable[Segment]) -> Exchange[Staged]:
    """The segments are in input order, and so the partial sums will be added in it."""
    groups = (segment for one in staged.datasets[query].partials for segment in one.groups)
    return Exchange(staged, record_type(grouping.schema), (*groups, *counts))


def _folded(plan: Plan, schema: GroupSchema, partition: Partition) -> pa.RecordBatch:
    buffer = GroupBuffer(schema, 2 * plan.sizes.partition_bytes)
    for records in partition.batches():
        plan.renew_lease()
        buffer.add(from_records(schema, records))
    return buffer.take()


class CountContributors(Stage[Exchange[Staged], PartitionTask, list[Segment], Exchange[Staged]]):
    id = "count-contributors"

    def __init__(self, plan: Plan, grouping: Grouping, query: int) -> None:
        super().__init__(plan.folder.scratch())
        self._plan, self._grouping, self._query = plan, grouping, query

    def plan(self, given: Exchange[Staged]) -> list[PartitionTask]:
        return given.tasks()

    def work(self, task: PartitionTask) -> list[Segment]:
        grouping = self._grouping
        with new_segment_file(self.scratch, self._plan.sizes.segment_bytes) as writer:
            for partition in task.partitions():
                counts = grouping.counted(_folded(self._plan, grouping.pair_schema, partition))
                writer.add(to_records(grouping.schema, counts))
        return writer.segments

    def gather(self, given: Exchange[Staged], results: list[list[Segment]]) -> Exchange[Staged]:
        return _by_key(self._grouping, given.context, self._query, chain.from_iterable(results))


@dataclass(frozen=True)
class _Merged:
    segments: list[Segment]
    samples: list[pa.RecordBatch]
    suppressed: int


class MergeGroups(Stage[Exchange[Staged], PartitionTask, _Merged, WholeGroups]):
    """No suppressed key gets past this stage."""

    id = "aggregate"

    def __init__(self, plan: Plan, grouping: Grouping) -> None:
        super().__init__(plan.folder.scratch())
        self._plan, self._grouping = plan, grouping

    def plan(self, given: Exchange[Staged]) -> list[PartitionTask]:
        return given.tasks()

    def work(self, task: PartitionTask) -> _Merged:
        schema, samples, suppressed = self._grouping.schema, [], 0
        with new_segment_file(self.scratch, self._plan.sizes.segment_bytes) as writer:
            writer.buckets = range(1)
            for partition in task.partitions():
                whole = _folded(self._plan, schema, partition)
                groups = self._grouping.surviving(whole)
                records, suppressed = to_records(schema, groups), suppressed + len(whole) - len(groups)
                # By their hashes, so that the sample does not depend on the groups' order.
                drawn = np.flatnonzero(records["hash"] % (len(groups) // _SAMPLED_KEYS + 1) == 0)
                samples.append(groups.select(list(schema.keys)).take(arrays.from_numpy(drawn)))
                records.fields["hash"] = 0
                writer.add(records)
        return _Merged(writer.segments, samples, suppressed)

    def gather(self, given: Exchange[Staged], results: list[_Merged]) -> WholeGroups:
        staged, segments = given.context, [segment for one in results for segment in one.segments]
        counts = {
            "groups": sum(segment.records for segment in segments),
            "groups_suppressed": sum(one.suppressed for one in results),
        }
        report = staged.report
        if (
            counts["groups_suppressed"]
            and not counts["groups"]
            and (contributor := self._grouping.contributor)
        ):
            report = report.with_warnings(
                [
                    f"Every group is suppressed: none has {self._grouping.min_contributors:,} different values of "
                    f'{quote(contributor[0])}. Check "contributor" and "min_contributors".'
                ]
            )
        # Other queries may aggregate too.
        report = report.with_fields(
            **{name: report.fields.get(name, 0) + count for name, count in counts.items()}
        )
        samples = [sample for one in results for sample in one.samples]
        return WholeGroups(replace(staged, report=report), segments, samples)
