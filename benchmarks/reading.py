"""What the benchmarks of sources share. Both sides stream batches and keep none."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from benchmarks.harness import Bench, measure_call
from slicebeam._base.sizes import chosen_sizes
from slicebeam._columns.batch import refuse
from slicebeam.query._connectors.listing import group_inputs
from slicebeam.query._interface.source import InputFile, Source

Read = Callable[[], Iterable[Any]]


def read_shards(source: Source, files: Sequence[InputFile]) -> Iterator[dict[str, pa.Array]]:
    """As a job does: groups the files, splits them and reads the shards."""
    for group in group_inputs(files, chosen_sizes()):
        for shard in source.split(group, chosen_sizes().shard_bytes):
            yield from (dict(batch.columns) for batch in source.read(shard, refuse))


def cpu_ms(bench: Bench, readers: Iterable[Read]) -> list[float]:
    costs = bench.in_turns(*(partial(measure_call, partial(exhaust, read)) for read in readers))
    return [cost.cpu_s * 1000 for cost in costs]


def exhaust(read: Read) -> None:
    deque(read(), maxlen=0)
