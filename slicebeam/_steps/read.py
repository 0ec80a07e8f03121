"""The stages that read: large files are split, then each shard is checked and appended to a file of its own."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from slicebeam._base import run_warnings
from slicebeam._columns.batch import Batch, OnReject, rebatch
from slicebeam._steps import progress
from slicebeam._steps.appending import append_batches, without_faults
from slicebeam._steps.dataset import Dataset
from slicebeam._steps.descriptors import Inputs, QueryShard, Staged
from slicebeam._steps.plan import Plan
from slicebeam._steps.rejects import RejectLog, Rejects, check_total
from slicebeam._steps.snapshot.rejected_keys import with_rejected_keys
from slicebeam._steps.stage import Flow, Stage
from slicebeam.query._connectors.digests import digest
from slicebeam.query._connectors.one_version import blaming_changes, one_version
from slicebeam.query._connectors.resume import Consumed, file_token, joined_token
from slicebeam.query._connectors.second_read import allowing_second_read


def read_and_append(plan: Plan, inputs: Flow[Inputs]) -> Flow[Staged]:
    return inputs.spread(SplitShards(plan)).spread(AppendShards(plan))


@dataclass(frozen=True)
class _Split:
    shards: list[QueryShard]
    token: bytes


class SplitShards(Stage[Inputs, QueryShard, _Split, Inputs]):
    """It also notes each file for the run's token, because only here does one worker have all of a file."""

    id = "split"

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan.folder.scratch())
        self._plan = plan

    def plan(self, given: Inputs) -> Iterable[QueryShard]:
        return given.shards

    def work(self, task: QueryShard) -> _Split:
        self._plan.renew_lease()
        query, shard = self._plan.queries[task.query], task.spans()
        files, hashes = [span.file for span in shard], self._plan.history.hashes_files
        with blaming_changes(files):
            consumed = [
                Consumed.of(file, query.naming, digest(file) if hashes else b"")
                for file in files
                if query.own_token is None
            ]
            operator = self._plan.operator_of(task.query)
            shard_bytes = self._plan.sizes.shard_bytes * (operator.shard_scale if operator else 1)
            smaller = query.source.split(shard, shard_bytes)
        shards = [task if one is shard else QueryShard.of(task.query, one) for one in smaller]
        return _Split(shards, file_token(consumed))

    def gather(self, given: Inputs, results: list[_Split]) -> Inputs:
        tokens = [[noted] for noted in given.report.consumed]
        for task, split in zip(given.shards, results, strict=True):
            tokens[task.query].append(split.token)
        shards = tuple(shard for split in results for shard in split.shards)
        return Inputs(shards, replace(given.report, consumed=tuple(map(joined_token, tokens))))


@dataclass(frozen=True)
class _Appended:
    query: int
    dataset: Dataset
    rejects: Rejects
    filtered: int
    warnings: Mapping[str, str]


class AppendShards(Stage[Inputs, QueryShard, _Appended, Staged]):
    id = "append"

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan.folder.scratch())
        self._plan = plan

    def plan(self, given: Inputs) -> Iterable[QueryShard]:
        progress.start(self._plan.folder.output, self.id, "Reading")
        return given.shards

    def work(self, task: QueryShard) -> _Appended:
        rejects, snapshot = RejectLog(self._plan.max_rejected), self._plan.snapshot
        finds_keys = snapshot is not None and task.query in snapshot.queries
        with (
            one_version(span.file for span in task.spans()),
            run_warnings.collecting() as warnings,
            allowing_second_read(finds_keys and self._plan.max_rejected > 0),
        ):
            dataset, filtered = append_shard(self._plan, task, rejects.add)
            saved = rejects.save(self.scratch)
            if snapshot:
                saved = with_rejected_keys(self._plan, snapshot, task, rejects.rejects, saved)
        return _Appended(task.query, dataset, saved, filtered, warnings)

    def counters(self, result: _Appended) -> dict[str, int]:
        return {
            "rows_read": result.dataset.rows + result.rejects.rows + result.filtered,
            **({"rows_filtered": result.filtered} if result.filtered else {}),
            "rows_rejected": result.rejects.rows,
            "records_rejected": result.rejects.records,
        }

    def is_portable(self, task: QueryShard) -> bool:
        return not self._plan.queries[task.query].has_factory

    def gather(self, given: Inputs, results: list[_Appended]) -> Staged:
        rejects = tuple(result.rejects for result in results if result.rejects.first)
        check_total(rejects, self._plan.max_rejected)
        datasets = []
        for number, query in enumerate(self._plan.queries):
            datasets.append(
                Dataset.joined(query.types, (one.dataset for one in results if one.query == number))
            )
            query.minimum.check(datasets[-1].rows)
        filtered = sum(result.filtered for result in results)
        rows_read = sum(dataset.rows for dataset in datasets) + sum(one.rows for one in rejects) + filtered
        report = replace(given.report, rows_read=rows_read, rows_filtered=filtered, rejects=rejects)
        for result in results:
            report = report.with_warnings(result.warnings)
        return Staged(tuple(datasets), report)


def append_shard(plan: Plan, task: QueryShard, on_reject: OnReject) -> tuple[Dataset, int]:
    """Writes the shard's good rows as the chunks of one file, and their keys to another. Also counts those filtered."""
    query, filtered = plan.queries[task.query], 0

    def batches() -> Iterator[Batch]:
        nonlocal filtered
        for batch in query.source.read(task.spans(), on_reject):
            if batch.filtered:  # A long stretch of the input may give no row at all.
                plan.renew_lease()
                progress.advance(plan.folder.output, batch.filtered)
                filtered += batch.filtered
            yield batch

    operator = plan.operator_of(task.query)

    def chunks() -> Iterator[Batch]:
        for batch in rebatch(batches(), plan.sizes.chunk_rows):
            plan.renew_lease()
            progress.advance(plan.folder.output, batch.rows)
            yield without_faults(batch, operator.faults(batch.columns), on_reject) if operator else batch

    if operator:
        return operator.stage_shard(plan, chunks()), filtered
    return append_batches(plan, task.query, query.types, chunks(), on_reject), filtered
