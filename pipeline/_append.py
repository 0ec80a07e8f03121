"""The stages that read: large files are split, then each shard is checked and appended to a file of its own."""

import uuid
from collections.abc import Iterable
from dataclasses import replace

from slicebeam import _files
from slicebeam._batch import Batch, Reject, rebatch, refuse
from slicebeam.checkpoint._chunks import ChunkWriter
from slicebeam.pipeline import _progress
from slicebeam.pipeline._run import Plan, QueryShard, Run, ShardFile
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
    """Writes the shard's batches as chunks of one appended-slices file, named for this attempt alone."""
    path = plan.folder.scratch(f"{uuid.uuid4().hex}.appended")
    rows_read = 0
    with _files.publish(path, durable=False) as file:
        writer = ChunkWriter(file, path)
        for batch in rebatch(plan.sources[task.query].read(task.shard, refuse)):
            _check_rows(plan, task.query, batch)
            writer.append(batch.columns)
            rows_read += batch.rows
            _progress.advance(plan, batch.rows)
    return ShardFile(task.query, tuple(writer.chunks), rows_read)


def _check_rows(plan: Plan, query: int, batch: Batch) -> None:
    for rows in plan.rows:
        if rows.query == query:
            for fault in rows.layout.faults(batch.columns, rows.layout.keys(batch.columns)):
                refuse(Reject(batch.place(fault.index), fault.reason, fault.remedy))
