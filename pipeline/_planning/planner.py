"""Turns a job into a run, in the launcher. Whatever can be refused before reading the data is refused here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from slicebeam._base import run_warnings
from slicebeam._base.sizes import chosen_sizes
from slicebeam._base.text import plural
from slicebeam._output.folder import RunFolder
from slicebeam._output.lease import Lease, new_run_id
from slicebeam._output.retention import keep_last_runs
from slicebeam._output.state import RunRecord, State
from slicebeam._steps.descriptors import Inputs, QueryShard, Report
from slicebeam._steps.operator import RunContext
from slicebeam._steps.plan import Plan, QueryPlan, TablePlan
from slicebeam.bigtable._client.opening import open_table, prepare_table
from slicebeam.bigtable._table.address import may_create
from slicebeam.errors import UnavailableError
from slicebeam.pipeline._config.job import Job
from slicebeam.pipeline._config.options import RunOptions
from slicebeam.pipeline._config.places import output_folder, table_settings, table_url
from slicebeam.pipeline._planning import cautions, edits, job_signature, operators, row_entries, snapshot
from slicebeam.pipeline._planning.checks import plan_checks
from slicebeam.pipeline._planning.disk import DiskRoom, warn_of_small_disk
from slicebeam.pipeline._planning.history import plan_history
from slicebeam.pipeline._planning.publish import with_publish
from slicebeam.pipeline._planning.row_entries import LaidOut
from slicebeam.pipeline._planning.selection import SelectedInput, select_inputs
from slicebeam.pipeline._planning.sources import OpenQuery, open_query
from slicebeam.query._connectors.factories import FactoryConnector
from slicebeam.query._connectors.listing import group_inputs
from slicebeam.query._connectors.one_version import blaming_changes
from slicebeam.reader._decoding.cell_history import CellHistory


@dataclass(frozen=True)
class Planned:
    plan: Plan
    inputs: Inputs
    selections: Sequence[SelectedInput]
    # Without `incremental`, no input at all is an empty table, which is exported as such.
    is_incremental: bool

    @property
    def has_nothing_new(self) -> bool:
        has_input = bool(self.inputs.shards) or not self.is_incremental
        return not has_input and not any(one.sends_everything for one in self.plan.operators)

    def retention(self, job: Job, unseen_runs: int) -> Callable[[State], State] | None:
        """What `keep_runs` does to the state in the end. It spares runs that nobody can have seen yet."""
        if not job.keep_runs:
            return None
        count = max(job.keep_runs, unseen_runs)
        return partial(keep_last_runs, count=count, only_one_offs=self.plan.history.one_off)


def nothing_new_error(output: str, waiting: int) -> UnavailableError:
    not_ready = f", and {plural(waiting, 'file')} not ready" if waiting else ""
    return UnavailableError(
        f"{output}: there is nothing new to export{not_ready}.\nRun again when input has arrived."
    )


def plan_run(
    job: Job, state: State, options: RunOptions, lease: Lease | None = None, room: DiskRoom | None = None
) -> Planned:
    """Plans the run that follows the pending one, if there is one. This writes nothing."""
    try:
        with run_warnings.collecting() as warnings:
            plan, selections = _plan(job, state, options, lease)
            inputs = _inputs(plan, selections)
            warn_of_small_disk(plan, [file for one in selections for file in one.inputs.files], room)
            _look_at_table(plan, state, has_input=bool(inputs.shards) or not job.incremental)
    finally:
        run_warnings.log(warnings.values())  # Also before an error, which one of them may explain.
    inputs = replace(inputs, report=inputs.report.with_warnings(warnings))
    return Planned(plan, inputs, selections, job.incremental)


def _plan(
    job: Job, stored: State, options: RunOptions, lease: Lease | None
) -> tuple[Plan, list[SelectedInput]]:
    url, state = table_url(job), stored.with_pending_committed()
    operators.check_flags(job, options)
    snapshot.check_flags(job, options)
    laid_out, selections = _open_inputs(job, state, options)
    folder = RunFolder(output_folder(job), lease.run_id if lease else new_run_id())
    history = plan_history(job, stored, options, folder.run_id, laid_out)
    plan = Plan(
        folder=folder,
        lease=lease,
        queries=tuple(map(partial(_query_plan, job), laid_out.queries, selections)),
        operators=laid_out.operators,
        entries=laid_out.entries,
        table=TablePlan(url, table_settings(job), url is not None and may_create(url, options.create_table)),
        history=history,
        checks=plan_checks(job, stored, options, laid_out, history),
        accepted=frozenset(options.accept),
        max_rejected=job.max_rejected,
        checkpoint_format=job.checkpoint_format,
        sizes=chosen_sizes(),
    )
    if job.snapshot:
        plan = snapshot.with_snapshot(job, stored, options, laid_out, selections, plan)
    plan = with_publish(job, stored, options, plan)
    plan = _with_retyped_cells(_with_operators_planned(plan, state, options, selections), stored)
    cautions.warn_of_mended_files(plan, state, selections)
    return plan, selections


def _open_inputs(job: Job, state: State, options: RunOptions) -> tuple[LaidOut, list[SelectedInput]]:
    """Lists what the run is to read, finds its types, and checks the job against both and against its last run."""
    row_entries.check_templates(job)
    queries, selections, saved = select_inputs(job, state, options)
    with blaming_changes([file for selection in selections for file in selection.inputs.files]):
        opened = [
            open_query(job, query, selection.inputs, job_signature.saved_outputs(saved.job, index))
            for index, (query, selection) in enumerate(zip(queries, selections, strict=True))
        ]
        laid_out = row_entries.lay_out_entries(job, opened)
        if saved.job:
            edits.check_against_last_run(job, saved.job, laid_out)
    operators.check_no_row_is_lost(job, laid_out.queries)
    return laid_out, selections


def _query_plan(job: Job, opened: OpenQuery, selection: SelectedInput) -> QueryPlan:
    token = None if selection.next_token is None else selection.next_token.SerializeToString()
    source = opened.operator.reading(opened.source, job.max_rejected) if opened.operator else opened.source
    return QueryPlan(
        source, opened.query.minimum, selection.naming, token, isinstance(opened.inputs, FactoryConnector)
    )


def _with_operators_planned(
    plan: Plan, state: State, options: RunOptions, selections: Sequence[SelectedInput]
) -> Plan:
    planned, record = [], plan.history.record
    for operator in plan.operators:
        selection = selections[operator.query]
        has_input, changed = bool(selection.inputs.files), [file.path for file in selection.changed]
        context = RunContext(plan.folder.output, state, options, has_input, changed, plan.entries, plan.types)
        planned.append(operator.for_run(context))
        record = planned[-1].annotate_record(record)
    return _with_record(replace(plan, operators=tuple(planned)), record)


def _with_retyped_cells(plan: Plan, stored: State) -> Plan:
    history = CellHistory(plan.folder.output, stored)
    retyped = list(history.retyped(plan.table.url, plan.encoder.layouts, plan.types))
    if not plan.snapshot:  # That writes all such rows again.
        cautions.warn_of_retyped_cells(retyped)
    cells = tuple(dict.fromkeys(cell for cell, _, _ in retyped))
    return _with_record(plan, plan.history.record.replace(retyped=cells))


def _with_record(plan: Plan, record: RunRecord) -> Plan:
    return replace(plan, history=replace(plan.history, record=record))


def _inputs(plan: Plan, selections: Sequence[SelectedInput]) -> Inputs:
    shards = tuple(
        QueryShard.of(query, shard)
        for query, selection in enumerate(selections)
        for shard in group_inputs(selection.inputs.files, plan.sizes)
    )
    changed = tuple(file.path for selection in selections for file in selection.changed)
    waiting = sum(len(selection.waiting) for selection in selections)
    return Inputs(shards, Report(changed, waiting, tuple(selection.noted for selection in selections)))


def _look_at_table(plan: Plan, stored: State, has_input: bool) -> None:
    """A missing table or family is reported now, and not after all the input has been read."""
    if has_input or stored.pending:
        cautions.warn_of_lost_table(plan, stored)
    if has_input and plan.table.url is not None and plan.entries and not plan.table.may_create:
        with open_table(plan.table.url, plan.table.settings) as table:
            prepare_table(table, plan.families, create=False)
