"""Divides an exchange into partitions and tasks, so that its reads grow in step with its records.

If each of n partitions read each of n segments, there would be n² reads. So above a few segments there are two
passes, of about √n tasks each. A task of the first combines √n segments into one file, with a segment for each task
of the second. A task of the second downloads its √n segments, and works through its partitions one at a time.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Generic, TypeVar

import numpy as np

from slicebeam._base.sizes import Sizes
from slicebeam._steps.exchange.records import Records
from slicebeam._steps.exchange.segments import (
    ALL_BUCKETS,
    Segment,
    local_segments,
    new_segment_file,
    read_segment,
)
from slicebeam._steps.stage import Stage
from slicebeam._storage import filesystem
from slicebeam.errors import DataError

Context = TypeVar("Context")
_Item = TypeVar("_Item")

# Up to this many reads of a segment by a partition, one pass costs less than two.
_DIRECT_LOCAL_READS, _DIRECT_REMOTE_READS = 4_096, 16
_FEWEST_TASKS = 4
STORED_REMEDY = "Restore it from a backup, or export with --full-refresh, which needs no index."


@dataclass(frozen=True)
class Partition:
    """All records in a range of buckets."""

    buckets: range
    _task: "PartitionTask"

    def batches(self) -> Iterator[Records]:
        """Those of each segment in turn, so records with one hash come in the order of their writing."""
        for segment in _overlapping(self._task.segments, self.buckets):
            yield read_segment(segment, self._task.dtype, self.buckets)
        for segment in _overlapping(self._task.stored, self.buckets):
            try:
                yield read_segment(segment, self._task.dtype, self.buckets, verified=True)
            except DataError as error:
                raise DataError(f"{str(error).splitlines()[0]}\n{STORED_REMEDY}") from error

    def read(self) -> Records:
        return Records.concat(self._task.dtype, self.batches())


@dataclass(frozen=True)
class PartitionTask:
    """Neighbouring partitions for one worker, and the segments that have their records."""

    dtype: np.dtype[Any]
    ranges: Sequence[range]
    segments: Sequence[Segment]
    stored: Sequence[Segment]

    def partitions(self) -> Iterator[Partition]:
        if len(self.ranges) == 1:
            yield Partition(self.ranges[0], self)
            return
        with local_segments(self.segments) as local:
            yield from (Partition(buckets, replace(self, segments=local)) for buckets in self.ranges)


@dataclass(frozen=True)
class Exchange(Generic[Context]):
    """Records that have been written. `Combine` must come next, and then a stage that works on `tasks()`."""

    # The descriptor of the steps around the exchange.
    context: Context
    dtype: np.dtype[Any]
    # In the order in which their records are to be read.
    segments: tuple[Segment, ...] = ()
    # An earlier run's segments, which its own partitions wrote. Each spans few buckets, and needs no combining.
    stored: tuple[Segment, ...] = ()
    # The partitions of each task, by their buckets. `Combine` fills this in, by size unless the writer has.
    ranges: tuple[Sequence[range], ...] = ()

    def tasks(self) -> list[PartitionTask]:
        return [
            PartitionTask(
                self.dtype,
                own,
                _overlapping(self.segments, _span(own)),
                _overlapping(self.stored, _span(own)),
            )
            for own in self.ranges
        ]


@dataclass(frozen=True)
class _Combining:
    dtype: np.dtype[Any]
    segments: Sequence[Segment]
    spans: Sequence[range]


class Combine(Stage[Exchange[Context], _Combining, list[Segment], Exchange[Context]]):
    """Chooses the partitions. With many segments, it first combines them into fewer files."""

    def __init__(self, scratch: str, sizes: Sizes, id: str = "combine") -> None:
        """A step with several exchanges gives each its own `id`."""
        super().__init__(scratch)
        self.id = id
        self._partition_bytes = sizes.partition_bytes

    def plan(self, given: Exchange[Context]) -> list[_Combining]:
        if not (tasks := self._tasks_per_pass(given)):
            return []
        spans = [_span(own) for own in _divide(self._partitions(given), tasks)]
        return [_Combining(given.dtype, own, spans) for own in _divide(given.segments, tasks)]

    def work(self, task: _Combining) -> list[Segment]:
        with (
            local_segments(task.segments) as local,
            new_segment_file(self.scratch, 2 * self._partition_bytes) as writer,
        ):
            for writer.buckets in task.spans:
                for segment in local:
                    writer.add(read_segment(segment, task.dtype, writer.buckets))
                writer.flush()
        return writer.segments

    def gather(self, given: Exchange[Context], results: list[list[Segment]]) -> Exchange[Context]:
        partitions = self._partitions(given)
        ranges = tuple(_divide(partitions, self._tasks_per_pass(given) or len(partitions)))
        combined = tuple(segment for segments in results for segment in segments)
        return replace(given, segments=combined or given.segments, ranges=ranges)

    def _partitions(self, given: Exchange[Context]) -> list[range]:
        if given.ranges:
            return [buckets for own in given.ranges for buckets in own]
        size = sum(segment.size for segment in (*given.segments, *given.stored))
        # A power of two, so that the bounds of one night's partitions are also bounds of the next night's.
        count = size and 1 << ((size - 1) // self._partition_bytes).bit_length()
        return [range(own[0], own[-1] + 1) for own in _divide(ALL_BUCKETS, count)]

    def _tasks_per_pass(self, given: Exchange[Context]) -> int:
        """0 if each partition can read the segments as they are."""
        segments, partitions = len(given.segments), len(self._partitions(given))
        most = _DIRECT_REMOTE_READS if filesystem.is_remote(self.scratch) else _DIRECT_LOCAL_READS
        if min(segments, partitions) <= 2 or segments * partitions <= most:
            return 0
        return max(math.isqrt(max(segments, partitions)), _FEWEST_TASKS)


def _divide(items: Sequence[_Item], count: int) -> list[Sequence[_Item]]:
    """Into about equal runs of neighbours, of which none is empty."""
    count = min(count, len(items))
    bounds = [len(items) * number // count for number in range(count + 1)] if count else []
    return [items[start:stop] for start, stop in pairwise(bounds)]


def _span(ranges: Sequence[range]) -> range:
    return range(ranges[0].start, ranges[-1].stop)


def _overlapping(segments: Iterable[Segment], buckets: range) -> list[Segment]:
    return [one for one in segments if one.buckets.start < buckets.stop and buckets.start < one.buckets.stop]
