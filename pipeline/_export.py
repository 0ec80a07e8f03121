"""An export, from the launcher: take the output, finish what was left, plan, and run the graph."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial

from google.protobuf.any_pb2 import Any as Token

from slicebeam._base import run_warnings
from slicebeam._base.file_tokens import TOKEN_TYPE
from slicebeam._base.text import quote
from slicebeam._output.folder import RunFolder
from slicebeam._output.lease import Lease, holding
from slicebeam._output.manifest import Manifest, read_manifest
from slicebeam._output.state import read_state
from slicebeam._output.tokens import write_tokens
from slicebeam._steps import progress
from slicebeam._steps.prepare import draft_manifest
from slicebeam._storage import filesystem
from slicebeam.errors import Error, JobError
from slicebeam.pipeline._config.job import Job
from slicebeam.pipeline._config.job_file import load_job
from slicebeam.pipeline._config.options import RunOptions, parse_as_of
from slicebeam.pipeline._config.places import output_folder, table_url
from slicebeam.pipeline._planning import edits, frames
from slicebeam.pipeline._planning.planner import Planned, nothing_new_error, plan_run
from slicebeam.pipeline._planning.queries import NoInputError
from slicebeam.pipeline._recovery import finish_pending, finish_publishing, finish_revert
from slicebeam.pipeline._runners.runner import Runner
from slicebeam.query._connectors.resume import file_token


def export(
    job: Job | filesystem.StrPath,
    *,
    create_table: bool = False,
    as_of: str | datetime | None = None,
    backfill: bool = False,
    force: bool = False,
    full_refresh: bool = False,
    require_new: bool = False,
    save: str | None = None,
    accept: Sequence[str] = (),
    no_wait: bool = False,
    beam_args: Sequence[str] = (),
    sources: Mapping[str, object] | None = None,
) -> Manifest:
    """Runs a job, or the job file at that path, and returns the run's manifest.

    The keywords are the `export` command's flags; `beam_args` holds those that are Beam's. `sources` has a
    dataframe, or anything else with Arrow's stream interface, for each query whose `source` is its key.
    """
    moment = None if as_of is None else parse_as_of(as_of)
    options = RunOptions(create_table, moment, backfill, force, full_refresh, require_new, save, accept)
    if isinstance(beam_args, str):
        raise JobError(f"beam_args is the one text {quote(beam_args)}.\nGive a list of flags.")
    runner = Runner(beam_args, waits=not no_wait)
    job = job if isinstance(job, Job) else load_job(job)
    return run_export(job if sources is None else frames.with_frames(job, sources), options, runner)


def run_export(
    job: Job, options: RunOptions, runner: Runner, watcher: progress.Watcher | None = None
) -> Manifest:
    output = output_folder(job)
    table_url(job)  # A wrong one is refused before the folder is made.
    runner.check(job, reads_sources=True)
    with (
        holding(output, "export", runner.is_local, runner.has_job, runner.waits) as lease,
        progress.watched(output, watcher),
    ):
        if runner.waits:
            finish_publishing(job, lease, runner)
            finish_revert(job, lease, runner)
        planned = _plan(job, options, lease, runner)
        manifest = (_run_and_wait if runner.waits else _launch)(
            job, lease, runner, planned, options.create_table
        )
        if isinstance(planned, Planned) and manifest["status"] != "launched":
            unseen = {manifest["finished_run"], manifest["run_id"]} - {None}
            if retention := planned.retention(job, len(unseen)):
                lease.update(retention)
    if manifest["status"] == "nothing_new":
        if options.require_new:
            raise nothing_new_error(output, manifest["files_waiting"])
        if runner.is_template:  # Dataflow fails a template's launch unless it submits a graph.
            runner.launch(lambda start: start)
    return manifest


def _plan(job: Job, options: RunOptions, lease: Lease, runner: Runner) -> Planned | Error:
    """An error of planning is returned, since a pending run needs nothing of tonight's and is finished first.

    If the job may have been edited, the error is raised instead, and the pending run stays pending.
    """
    state = read_state(lease.output)
    if not options.full_refresh:
        edits.check_against_pending_run(job, state.pending)
    try:
        job = frames.with_frames_copied(job, RunFolder(lease.output, lease.run_id).scratch())
        return plan_run(job, state, options, lease, runner.disk_room)
    except Error as error:
        if options.full_refresh and isinstance(error, JobError) and not isinstance(error, NoInputError):
            raise
        return error


def _run_and_wait(
    job: Job, lease: Lease, runner: Runner, planned: Planned | Error, create_table: bool
) -> Manifest:
    finished = finish_pending(job, lease, runner, create_table)
    if isinstance(planned, Error):
        raise planned
    _note_touched_files(planned, lease)
    run_id = finished if planned.has_nothing_new else _run(planned, runner)
    manifest = read_manifest(RunFolder(lease.output, run_id)) if run_id else _nothing_new(planned)
    # The planner's warnings are in the log already. An earlier run that this one finished or repeats lacks them.
    said = list(planned.inputs.report.warnings.values())
    added = [warning for warning in manifest["warnings"] if warning not in said]
    run_warnings.log(added)
    return manifest | {"finished_run": finished, "warnings": said + added} | runner.job


def _launch(job: Job, lease: Lease, runner: Runner, planned: Planned | Error, create_table: bool) -> Manifest:
    from slicebeam.pipeline._launch import launch

    pending = read_state(lease.output).pending
    finishing = pending and pending.run.run_id
    if isinstance(planned, Error):
        if not (launch(job, lease, runner, planned, create_table) and runner.is_template):
            raise planned
        # The service starts no job after a launcher that fails. The job ends in this error instead.
        return {
            "status": "launched",
            "run_id": finishing,
            "finished_run": finishing,
            "warnings": [str(planned)],
        }
    _note_touched_files(planned, lease)
    if not launch(job, lease, runner, planned, create_table):
        return _nothing_new(planned)
    manifest = draft_manifest(planned.plan, planned.inputs.report, "launched")
    if planned.has_nothing_new:
        manifest |= {"run_id": finishing, "timestamp_ms": pending and pending.run.timestamp_ms}
    return manifest | {"finished_run": finishing} | runner.job


def _run(planned: Planned, runner: Runner) -> str:
    from slicebeam.pipeline import _graph

    plan, inputs = planned.plan, planned.inputs
    return runner.run(inputs, partial(_graph.export, plan), plan.folder.scratch(), inputs.size)


def _nothing_new(planned: Planned) -> Manifest:
    return draft_manifest(planned.plan, planned.inputs.report, "nothing_new") | {
        "run_id": None,
        "timestamp_ms": None,
    }


def _note_touched_files(planned: Planned, lease: Lease) -> None:
    """Saves the new times of unchanged files, so that they are not hashed again.

    This consumes nothing, and so need not wait for a commit."""
    if any(selection.touched for selection in planned.selections):
        folder = RunFolder(lease.output, f"{lease.run_id}-touched")
        tokens = [
            Token(type_url=TOKEN_TYPE, value=file_token(touched=one.touched)) if one.touched else Token()
            for one in planned.selections
        ]
        lease.update(lambda state: state.queue_cleanup(folder.run_id))
        file = write_tokens(folder, None, tokens, fresh=False)
        lease.update(lambda state: state.replace(tokens=(*state.tokens, file)))
