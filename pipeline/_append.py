"""The stages that read: large files are split, then each shard is checked and appended to a file of its own."""

import uuid
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace

import pyarrow as pa

from slicebeam import _files
from slicebeam._batch import Batch, OnReject, Reject, rebatch
from slicebeam.bigtable._layout import Fault, RowLayout
from slicebeam.checkpoint._chunks import ChunkWriter
from slicebeam.pipeline import _progress
from slicebeam.pipeline._key_files import KeyWriter
from slicebeam.pipeline._rejects import RejectLog
from slicebeam.pipeline._run import Plan, QueryShard, Run, ShardFile
from slicebeam.pipeline._survey import Survey
from slicebeam.transforms._stage import Tasks


class SplitShards(Tasks):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan.folder.scratch("stop-split"))
        self._sources = plan.sources

    def plan(self, run: Run) -> Iterable[QueryShard]:
        return run.shards

    def work(self, task: QueryShard) -> list[QueryShard]:
        return [QueryShard(task.query, shard) for shard in self._sources[task.query].split(task.shard)]

    def gather(self, run: Run, results: list[list[QueryShard]]) -> Run:
        return replace(run, shards=tuple(shard for shards in results for shard in shards))


class AppendShards(Tasks):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan.folder.scratch("stop-append"))
        self._plan = plan

    def plan(self, run: Run) -> Iterable[QueryShard]:
        _progress.start(self._plan, "Reading")
        return run.shards

    def work(self, task: QueryShard) -> ShardFile:
        return append_shard(self._plan, task)

    def gather(self, run: Run, results: list[ShardFile]) -> Run:
        return replace(run, shards=(), shard_files=tuple(results))


def append_shard(plan: Plan, task: QueryShard) -> ShardFile:
    """Writes the shard's good rows as chunks of one appended-slices file, named for this attempt alone."""
    path = plan.folder.scratch(f"{uuid.uuid4().hex}.appended")
    entries = {entry: rows.layout for entry, rows in enumerate(plan.rows) if rows.query == task.query}
    compared = plan.compared_entries & entries.keys()
    rejects, survey = RejectLog(plan.max_rejected), Survey()
    with ExitStack() as files:
        chunks = ChunkWriter(files.enter_context(_files.publish(path, durable=False)), path)
        key_writer = None
        if compared:
            key_writer = KeyWriter(
                files.enter_context(_files.publish(path + ".keys", durable=False)), path + ".keys"
            )
        for read in rebatch(plan.sources[task.query].read(task.shard, rejects.add)):
            _progress.advance(plan, read.rows)
            batch, keys = _good_rows(read, entries, rejects.add)
            if not batch.rows:
                continue
            chunks.append(batch.columns)
            for entry, layout in entries.items():
                times = layout.times(batch.columns)
                survey.note(entry, keys[entry], times)
                if key_writer and entry in compared:
                    key_writer.add_keys(
                        entry, keys[entry], times, times is not None and layout.has_null(batch.columns)
                    )
            if key_writer:
                key_writer.end_batch(batch)
        key_file = key_writer.finish() if key_writer else None
    return ShardFile(task.query, tuple(chunks.chunks), key_file, rejects.save(plan.folder.scratch()), survey)


def _good_rows(
    batch: Batch, entries: Mapping[int, RowLayout], on_reject: OnReject
) -> tuple[Batch, dict[int, pa.Array]]:
    """The rows that every entry can write, and their keys by entry."""
    keys = {entry: layout.keys(batch.columns) for entry, layout in entries.items()}
    faults: dict[int, tuple[Fault, int]] = {}
    for entry, layout in entries.items():
        for fault in layout.faults(batch.columns, keys[entry]):
            faults.setdefault(fault.index, (fault, entry))
    if not faults:
        return batch, keys
    for index, (fault, entry) in sorted(faults.items()):
        on_reject(Reject(batch.place(index), fault.reason, fault.remedy, key=keys[entry][index].as_py()))
    good = batch.without(faults)
    return good, {entry: layout.keys(good.columns) for entry, layout in entries.items()}
