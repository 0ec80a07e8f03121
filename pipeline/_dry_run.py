"""An export's stages up to the check, with the run's files in a temporary folder."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from slicebeam import _files
from slicebeam.bigtable._address import SqliteAddress
from slicebeam.bigtable._open import open_table, parse_table_url, prepare_table
from slicebeam.bigtable._table import Family
from slicebeam.pipeline import _clock, _progress, _survey
from slicebeam.pipeline._append import AppendShards, SplitShards
from slicebeam.pipeline._check import CheckRows
from slicebeam.pipeline._job import Job
from slicebeam.pipeline._planner import output_folder, plan_run
from slicebeam.pipeline._run import Plan, Run
from slicebeam.pipeline._state import read_state
from slicebeam.transforms._stage import Tasks


@contextmanager
def dry_run(
    job: Job, watcher: _progress.Watcher, *, create_table: bool, as_of: str | None
) -> Iterator[tuple[Plan, Run]]:
    """Raises what an export would. The run's chunks last as long as the context."""
    plan, run = _plan(job, create_table, as_of)
    _check_writable(plan.folder.output)
    with tempfile.TemporaryDirectory(prefix="slicebeam-") as folder, _files.explained():
        plan = replace(plan, folder=replace(plan.folder, output=folder))
        # "last" refuses no more than "unchecked" does, and has the duplicates counted.
        counted = [
            replace(one, duplicates="last") if one.duplicates == "unchecked" else one for one in plan.rows
        ]
        counting = replace(plan, rows=tuple(counted))
        with _progress.watched(plan, watcher):
            for tasks in SplitShards(counting), AppendShards(counting), CheckRows(counting):
                run = _run_stage(tasks, run)
        surveys = [file.survey for file in run.shard_files]
        warnings = _survey.time_warnings(plan.load.layouts, surveys, plan.timestamp_ms, _families(plan))
        yield plan, replace(run, warnings=tuple(warnings))


def _plan(job: Job, create_table: bool, as_of: str | None) -> tuple[Plan, Run]:
    moment = None if as_of is None else _clock.parse_as_of(as_of)
    return plan_run(job, read_state(output_folder(job)), moment, create_table)


def _run_stage(tasks: Tasks, run: Run) -> Run:
    return tasks.gather(run, [tasks.work(task) for task in tasks.plan(run)])


def _check_writable(output: str) -> None:
    if _files.is_remote(output):
        return
    above = output
    while not os.path.exists(above):
        above = os.path.dirname(above)
    if not os.path.isdir(above) or not os.access(above, os.W_OK | os.X_OK):
        code = errno.EACCES if os.path.isdir(above) else errno.ENOTDIR
        raise _files.explain(OSError(code, os.strerror(code)), output)


def _families(plan: Plan) -> dict[str, Family]:
    # A local table's families keep cells of any age.
    if plan.table is None or not plan.rows or isinstance(parse_table_url(plan.table), SqliteAddress):
        return {}
    with open_table(plan.table, plan.settings) as table:
        return (table.families() or {}) if plan.create_table else prepare_table(table, plan.families, False)
