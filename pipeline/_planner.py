"""Turns a job into a run, in the launcher. Whatever can be refused before reading the data is refused here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from google.protobuf.any_pb2 import Any as Token

from slicebeam import _files
from slicebeam._text import plural
from slicebeam.bigtable._open import open_table, prepare_table
from slicebeam.bigtable._times import format_ms
from slicebeam.errors import DataError, JobError, UnavailableError
from slicebeam.pipeline import _clock, _queries, _signature
from slicebeam.pipeline._folder import RunFolder
from slicebeam.pipeline._hold import Hold, new_run_id
from slicebeam.pipeline._job import Job
from slicebeam.pipeline._options import Options
from slicebeam.pipeline._places import SQLITE, output_folder, table_settings, table_url
from slicebeam.pipeline._run import Plan, QueryShard, Resumption, Rows, Run
from slicebeam.pipeline._selection import Selection, select
from slicebeam.pipeline._sparse import CHAIN_SAVES, Sparse, SparseStep
from slicebeam.pipeline._state import RunRecord, State
from slicebeam.pipeline._tokens import Saved, read_tokens
from slicebeam.query._listing import group_inputs
from slicebeam.query._source import Declared, Source


@dataclass(frozen=True)
class Planned:
    plan: Plan
    run: Run
    selections: Sequence[Selection]

    @property
    def has_nothing_new(self) -> bool:
        return not self.run.shards and not (self.plan.sparse_step and self.plan.sparse_step.exports_all)

    def nothing_new_error(self) -> UnavailableError:
        waiting = f", and {plural(self.run.waiting, 'file')} not ready" if self.run.waiting else ""
        return UnavailableError(
            f"{self.plan.folder.output}: there is nothing new to export{waiting}.\nRun again when input has arrived."
        )


def select_inputs(
    job: Job, state: State, options: Options
) -> tuple[list[_queries.Query], list[Selection], Saved]:
    """The queries, what a run would read of each, and what the earlier runs saved. This writes nothing."""
    output, queries = output_folder(job), _queries.read_queries(job)
    saved = read_tokens(output, state.tokens) if job.incremental and not options.full_refresh else Saved()
    resumes = job.incremental and not options.full_refresh and not options.backfill
    own = tuple(_files.join(output, name) for name in ("runs/", "tokens/", "state.json"))
    selections = []
    for index, query in enumerate(queries):
        token = saved.tokens[index] if index < len(saved.tokens) else Token()
        selections.append(select(job, query, options.as_of, token if resumes else None))
        if any(file.path.startswith(own) for file in selections[-1].inputs.files):
            raise job._file.error(
                query.location, f"the source includes the job's own output, {output}.\nKeep the two apart."
            )
    return queries, selections, saved


def plan_run(job: Job, state: State, options: Options, hold: Hold | None = None) -> Planned:
    """Plans the run that follows the pending one, if there is one. This writes nothing."""
    output, table, pending = output_folder(job), table_url(job), state.pending
    state = state.with_pending_committed()
    _check_sparse_flags(job, options)
    queries, selections, saved = select_inputs(job, state, options)
    inputs = [selection.inputs for selection in selections]
    queries = [
        _with_saved_types(job, query, found, _signature.saved_outputs(saved.job, index))
        for index, (query, found) in enumerate(zip(queries, inputs, strict=True))
    ]
    sources, rows, sparse = _queries.open_queries(job, queries, inputs)
    if sparse:
        _check_sparse_rows(job, sparse, rows)
    signature = _signature.sign(job, _signature.portable_table(table, output), queries, sources, rows)
    if pending and not options.full_refresh:
        remedy = "Put the job back so that the run is finished, or undo it with `slicebeam revert`."
        _check_unchanged(
            job, read_tokens(output, [pending.tokens]), signature, f"pending run {pending.run.run_id}", remedy
        )
    refresh = "" if job.sparse else " read everything again with --full-refresh,"
    remedy = f"Put the job back,{refresh} or use a new output folder."
    _check_unchanged(job, saved, signature, "last run", remedy)

    if job.sparse and not sparse:
        _check_no_row_is_lost(job, queries, sources, inputs)

    reads_all = not job.incremental or options.full_refresh or options.backfill
    plan = Plan(
        folder=RunFolder(output, hold.run_id if hold else new_run_id()),
        hold=hold,
        sources=sources,
        minimums=tuple(query.minimum for query in queries),
        rows=rows,
        table=table,
        settings=table_settings(job),
        # A local table is the job's own file, like the output folder.
        create_table=options.create_table or (table or "").startswith(SQLITE),
        max_rejected=job.max_rejected,
        checkpoint_format=job.checkpoint_format,
        as_of_ms=options.as_of_ms,
        backfill=options.backfill,
        resumption=Resumption(
            signature=signature,
            reads_all=reads_all,
            hashes=job.incremental and not options.backfill,
            namings=tuple(selection.naming for selection in selections),
            factory_tokens=tuple(
                None if one.next_token is None else one.next_token.SerializeToString() for one in selections
            ),
        ),
        twin=_twin(output, state, options, pending.run if pending else None) if reads_all else None,
        twin_was_pending=pending is not None,
        sparse_step=_sparse_step(sparse, output, state, options, selections) if sparse else None,
    )
    shards = [
        QueryShard(index, shard) for index, found in enumerate(inputs) for shard in group_inputs(found.files)
    ]
    run = Run(
        tuple(shards),
        _timestamp(state, options, rows),
        changed=tuple(file.path for selection in selections for file in selection.changed),
        waiting=sum(len(selection.waiting) for selection in selections),
    )
    if shards and table is not None and rows and not plan.create_table:
        with open_table(table, plan.settings) as opened:
            prepare_table(opened, plan.families, create=False)
    return Planned(plan, run, selections)


def _with_saved_types(
    job: Job, query: _queries.Query, inputs: _queries.Inputs, saved: Sequence[Declared]
) -> _queries.Query:
    """Types that the job leaves open stay those of its earlier runs, whatever tonight's files suggest."""
    by_name = {output.name: output for output in saved}
    if query.declared is not None:
        pinned = [(one, by_name.get(one.name, one)) for one in query.declared]
        return replace(
            query,
            declared=[
                replace(one, type=old.type, width=one.width or old.width)
                if one.type is None and one.column == old.column
                else one
                for one, old in pinned
            ],
        )
    stored = [output for output in saved if output.column not in _queries.IMPLICIT]
    if not stored or query.direct:
        return query
    try:
        found = _queries.open_query(job, query, inputs).outputs if inputs.files else ()
    except DataError:  # Such as a column of nulls, which its saved type makes readable.
        found = ()
    has_other_columns = found and {output.name for output in found} != {output.name for output in stored}
    is_same = [Declared(one.name, one.column, one.type.name, one.type.width) for one in found] == stored
    return query if has_other_columns or is_same else replace(query, declared=stored)


def _check_unchanged(
    job: Job, saved: Saved, signature: _signature.Signature, whose: str, remedy: str
) -> None:
    if saved.job and (differences := _signature.differences(saved.job, signature)):
        raise job._file.error((), f"the job differs from that of the {whose}:{differences}\n{remedy}")


def _check_sparse_flags(job: Job, options: Options) -> None:
    if options.save and not job.sparse:
        raise job._file.error((), "--save is for a sparse table, and this job has none.\nLeave it out.")
    if job.sparse and (options.backfill or options.full_refresh):
        raise job._file.error(
            ("sparse",),
            f"{'--backfill' if options.backfill else '--full-refresh'} could apply a row to the table twice.\n"
            "To send every row again, use --save base. To start over, use a new output folder.",
        )


def _check_sparse_rows(job: Job, sparse: Sparse, rows: Sequence[Rows]) -> None:
    others = [entry.layout for entry in rows if entry.query != sparse.query]
    for index, entry in enumerate(rows):
        if entry.query == sparse.query:
            with job._file.blaming("rows", index):
                sparse.check_layout(entry.layout, others)


def _check_no_row_is_lost(
    job: Job, queries: Sequence[_queries.Query], sources: Sequence[Source], inputs: Sequence[_queries.Inputs]
) -> None:
    """Until every query has types there is no step and no row, so a run would use up its files for nothing."""
    lacking = list(map(_queries.lacks_types, queries, sources))
    if any(found.files and not lacks for found, lacks in zip(inputs, lacking, strict=True)):
        message = (
            "this query has no record yet, and a sparse job needs the types of every query.\n"
            'Declare them under "outputs", or run again when its input has arrived.'
        )
        raise UnavailableError(str(job._file.error(queries[lacking.index(True)].location, message)))


def _sparse_step(
    sparse: Sparse, output: str, state: State, options: Options, selections: Sequence[Selection]
) -> SparseStep:
    selection = selections[sparse.query]
    if selection.changed:
        raise DataError(
            f"{selection.changed[0].path}: the file has changed since it was applied to the sparse table.\n"
            "Put it back as it was or move it out of the source, and deliver new rows in a new file."
        )
    latest, exports_all = state.latest, options.save == "base"
    chain = latest.sparse_chain if latest else None
    parent = RunFolder(output, latest.run_id).sparse if latest and chain else None
    if exports_all or sum(run.sparse_chain == chain for run in state.runs) >= CHAIN_SAVES:
        chain = None
    return SparseStep(sparse, parent, chain, exports_all, bool(selection.inputs.files))


def _twin(output: str, state: State, options: Options, pending: RunRecord | None) -> RunRecord | None:
    """The run that this one is again, if its job and rows turn out the same."""
    if options.as_of_ms is None:
        return pending if pending and pending.as_of_ms is None else None
    if options.full_refresh:
        try:
            read_tokens(output, state.tokens)
        except DataError:  # Only a new run replaces them.
            return None
    alike = [run for run in state.runs if run.as_of_ms == options.as_of_ms]
    is_current = alike and (options.backfill or alike[-1] == state.latest)
    return alike[-1] if is_current and not alike[-1].removed else None


def _timestamp(state: State, options: Options, rows: Sequence[Rows]) -> int:
    if not options.backfill or options.as_of_ms is None:
        return _clock.run_timestamp(options.as_of_ms, state)
    timestamp_ms = _clock.backfill_timestamp(options.as_of_ms, state)
    if options.force:
        return timestamp_ms
    if any(entry.layout.deletes for entry in rows):
        raise JobError(
            "--backfill: the job deletes whole rows, which would take the cells of later runs too.\n"
            "Leave its delete entries out, or add --force."
        )
    has_event_time = any(entry.layout.time for entry in rows)
    for run in state.runs:
        if run.deletes and (has_event_time or run.timestamp_ms > timestamp_ms):
            raise JobError(
                f"--backfill: run {run.run_id} of {format_ms(run.timestamp_ms)} deleted cells or rows. A delete "
                "leaves no marker, so this could bring them back.\nAdd --force to accept that."
            )
    return timestamp_ms
