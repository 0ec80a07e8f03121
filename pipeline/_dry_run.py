"""An export's steps up to its first lasting file, in this process and in a temporary folder."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

from slicebeam._base import run_warnings
from slicebeam._output.state import read_state
from slicebeam._steps import progress
from slicebeam._steps.changes import find_changes
from slicebeam._steps.checks.feast_sample import feast_warnings
from slicebeam._steps.checks.gate import gate
from slicebeam._steps.descriptors import Checked, Inputs
from slicebeam._steps.plan import Plan
from slicebeam._steps.pool.inline import run_inline
from slicebeam._steps.pool.pool import Pool
from slicebeam._steps.read import read_and_append
from slicebeam._steps.stage import Flow
from slicebeam._steps.survey import time_warnings
from slicebeam._storage import filesystem
from slicebeam.bigtable._client.opening import open_table, prepare_table
from slicebeam.bigtable._table.address import is_local
from slicebeam.bigtable._table.interface import Family
from slicebeam.pipeline._config.job import Job
from slicebeam.pipeline._config.options import RunOptions
from slicebeam.pipeline._config.places import output_folder
from slicebeam.pipeline._planning import edits
from slicebeam.pipeline._planning.planner import Planned, nothing_new_error, plan_run


@contextmanager
def dry_run(
    job: Job, options: RunOptions, watcher: progress.Watcher
) -> Iterator[tuple[Planned, Checked, Pool]]:
    """Raises what an export would. The files that the result names, and the pool, last as long as the context."""
    state = read_state(output_folder(job))
    if not options.full_refresh:
        edits.check_against_pending_run(job, state.pending)
    planned = plan_run(job, state, options)
    plan, inputs = planned.plan, planned.inputs
    if options.require_new and planned.has_nothing_new:
        raise nothing_new_error(plan.folder.output, inputs.report.files_waiting)
    _check_writable(plan.folder.output)
    with (
        tempfile.TemporaryDirectory(prefix="slicebeam-") as folder,
        filesystem.explained(),
        closing(Pool(inputs.size)) as pool,
    ):
        plan = replace(plan, folder=replace(plan.folder, output=folder))
        if plan.snapshot and state.is_unfinished:  # The table has yet to get those rows.
            plan = replace(plan, snapshot=replace(plan.snapshot, samples_table=False))
        with progress.watched(folder, watcher):
            checked = run_inline(partial(_steps, plan), inputs, pool)
        staged, encoder = checked.staged, plan.encoder
        of_times = time_warnings(encoder.layouts, staged.surveys, encoder.timestamp_ms, _families(plan))
        of_feast = feast_warnings(plan, checked.changes)
        report = staged.report.with_warnings([*of_times, *of_feast, *_late_partition_warnings(job, planned)])
        run_warnings.log(
            text for topic, text in report.warnings.items() if topic not in inputs.report.warnings
        )
        yield planned, replace(checked, staged=replace(staged, report=report)), pool


def _steps(plan: Plan, inputs: Flow[Inputs]) -> Flow[Checked]:
    counting = _counting_duplicates(plan)
    staged = read_and_append(counting, inputs)
    for operator in plan.operators:
        staged = operator.apply(counting, staged)
    return gate(plan, find_changes(counting, staged))


def _counting_duplicates(plan: Plan) -> Plan:
    """Treats `duplicates: unchecked` as `last`, so that duplicates are counted and do not fail the run."""
    entries = [
        replace(one, duplicates="last") if one.duplicates == "unchecked" else one for one in plan.entries
    ]
    return replace(plan, entries=tuple(entries))


def _late_partition_warnings(job: Job, planned: Planned) -> Iterator[str]:
    for entry, rows in enumerate(planned.plan.entries):
        if (
            job.incremental
            and planned.selections[rows.query].is_dated
            and rows.layout.cells
            and not rows.layout.time
        ):
            remedy = "Use event time, as in timestamp: {output: NAME, unit: s}, or put the date in the key."
            if job.rows[entry].feast:
                remedy = 'Feast\'s event time counts only within a run, so use "snapshot" in place of "incremental".'
            yield (
                f"rows.{entry}: date partitions are read incrementally with the run's timestamp, so one that comes "
                f"late would overwrite newer values. {remedy}"
            )


def _check_writable(output: str) -> None:
    if filesystem.is_remote(output):
        return
    above = output
    while not os.path.exists(above):
        above = os.path.dirname(above)
    if not os.path.isdir(above) or not os.access(above, os.W_OK | os.X_OK):
        code = errno.EACCES if os.path.isdir(above) else errno.ENOTDIR
        raise filesystem.explain(OSError(code, os.strerror(code)), output)


def _families(plan: Plan) -> dict[str, Family]:
    # A local table's families keep cells of any age.
    if plan.table.url is None or not plan.entries or is_local(plan.table.url):
        return {}
    with open_table(plan.table.url, plan.table.settings) as table:
        if plan.table.may_create:
            return table.families() or {}
        return prepare_table(table, plan.families, create=False)
