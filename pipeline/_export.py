"""An export, from the launcher: take the output, finish what was left, plan, and run the graph."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial

from google.protobuf.any_pb2 import Any as Token

from slicebeam import _files
from slicebeam.errors import DataError, UnavailableError
from slicebeam.pipeline import _clock, _progress
from slicebeam.pipeline._folder import RunFolder, keep_last_runs
from slicebeam.pipeline._hold import Hold, holding
from slicebeam.pipeline._job import Job
from slicebeam.pipeline._job_file import load_job
from slicebeam.pipeline._manifest import Manifest, draft_manifest, read_manifest
from slicebeam.pipeline._options import Options
from slicebeam.pipeline._places import output_folder, table_url
from slicebeam.pipeline._planner import Planned, plan_run
from slicebeam.pipeline._queries import NoInputError
from slicebeam.pipeline._recovery import finish_pending, finish_revert
from slicebeam.pipeline._runner import Runner
from slicebeam.pipeline._state import read_state
from slicebeam.pipeline._tokens import write_tokens
from slicebeam.query._resume import TOKEN_TYPE, file_token


def export(
    job: Job | _files.StrPath,
    *,
    create_table: bool = False,
    as_of: str | datetime | None = None,
    backfill: bool = False,
    force: bool = False,
    full_refresh: bool = False,
    require_new: bool = False,
    save: str | None = None,
    no_wait: bool = False,
    beam_args: Sequence[str] = (),
) -> Manifest:
    """Runs a job, or the job file at that path, and returns the run's manifest.

    The keywords are the `export` command's flags; `beam_args` holds those that are Beam's.
    """
    moment = None if as_of is None else _clock.parse_as_of(as_of)
    options = Options(create_table, moment, backfill, force, full_refresh, require_new, save)
    runner = Runner(beam_args, waits=not no_wait)
    return run_export(job if isinstance(job, Job) else load_job(job), options, runner)


def run_export(
    job: Job, options: Options, runner: Runner, watcher: _progress.Watcher | None = None
) -> Manifest:
    output = output_folder(job)
    table_url(job)  # A wrong one is refused before the folder is made.
    runner.check(job, reads_sources=True)
    if not runner.waits:
        return _launch(job, options, runner)
    with (
        holding(output, "export", runner.is_local, runner.has_job) as hold,
        _progress.watched(output, watcher),
    ):
        finish_revert(job, hold, runner)
        try:
            planned = plan_run(job, read_state(output), options, hold)
        except (DataError, UnavailableError, NoInputError):
            # A pending run needs nothing of today's input. It waits only while the job or the call is in doubt.
            finish_pending(job, hold, runner, options.create_table)
            raise
        finished = finish_pending(job, hold, runner, options.create_table)
        _note_touched_files(planned, hold)
        run_id = finished if planned.has_nothing_new else _run(planned, runner)
        manifest = read_manifest(RunFolder(output, run_id)) if run_id else _nothing_new(planned)
        if job.keep_runs:
            # A run that was finished just now has not been seen by anyone yet.
            hold.update(partial(keep_last_runs, count=max(job.keep_runs, len({finished, run_id} - {None}))))
    if run_id is None and options.require_new:
        raise planned.nothing_new_error()
    return manifest | {"finished_run": finished} | runner.job


def _launch(job: Job, options: Options, runner: Runner) -> Manifest:
    from slicebeam.pipeline._launch import launch

    output = output_folder(job)
    with holding(output, "export", runner.is_local, runner.has_job) as hold:
        state = read_state(output)
        pending = state.pending and state.pending.run.run_id
        try:
            planned = plan_run(job, state, options, hold)
        except (DataError, UnavailableError, NoInputError) as error:
            if not (launch(job, hold, runner, error, options.create_table) and runner.is_template):
                raise
            # The service starts no job after a launcher that fails. The job ends in this error instead.
            return {
                "status": "launched",
                "run_id": pending,
                "finished_run": pending,
                "warnings": [str(error)],
            }
        _note_touched_files(planned, hold)
        if launch(job, hold, runner, planned, options.create_table):
            manifest = draft_manifest(planned.plan, planned.run, "launched")
            if planned.has_nothing_new:
                manifest |= {
                    "run_id": pending,
                    "timestamp_ms": state.pending and state.pending.run.timestamp_ms,
                }
            return manifest | {"finished_run": pending} | runner.job
        if job.keep_runs:
            hold.update(partial(keep_last_runs, count=job.keep_runs))
    if options.require_new:
        raise planned.nothing_new_error()
    if runner.is_template:  # The service takes a launcher without a graph for one that has failed.
        runner.launch(lambda start: start)
    return _nothing_new(planned)


def _run(planned: Planned, runner: Runner) -> str:
    from slicebeam.pipeline import _graph

    plan, run = planned.plan, planned.run
    input_bytes = sum(span.file.size for task in run.shards for span in task.shard)
    return runner.run(run, partial(_graph.export, plan), plan.folder.scratch(), input_bytes)


def _nothing_new(planned: Planned) -> Manifest:
    return draft_manifest(planned.plan, planned.run, "nothing_new") | {"run_id": None, "timestamp_ms": None}


def _note_touched_files(planned: Planned, hold: Hold) -> None:
    """So that they are not hashed again. This consumes nothing, and so need not wait for a commit."""
    if any(selection.touched for selection in planned.selections):
        folder = RunFolder(hold.output, f"{hold.run_id}-touched")
        tokens = [
            Token(type_url=TOKEN_TYPE, value=file_token(touched=one.touched)) if one.touched else Token()
            for one in planned.selections
        ]
        hold.update(lambda state: state.littered(folder.run_id))
        file = write_tokens(folder, None, tokens, fresh=False)
        hold.update(lambda state: state.but(tokens=(*state.tokens, file)))
