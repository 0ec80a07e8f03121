"""Runs an export from the launcher: plan, run the graph, then clean up after it."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from slicebeam import _files
from slicebeam.errors import Error, UnavailableError
from slicebeam.pipeline import _clock, _progress
from slicebeam.pipeline._graph import build_export
from slicebeam.pipeline._job import Job
from slicebeam.pipeline._job_file import load_job
from slicebeam.pipeline._manifest import Manifest, read_manifest
from slicebeam.pipeline._planner import output_folder, plan_run
from slicebeam.pipeline._run import RunFolder
from slicebeam.pipeline._runner import Runner
from slicebeam.pipeline._state import read_state, repair_pointer
from slicebeam.transforms._stage import load_error


def export(
    job: Job | _files.StrPath,
    *,
    create_table: bool = False,
    as_of: str | datetime | None = None,
    beam_args: Sequence[str] = (),
) -> Manifest:
    """Runs a job, or the job file at that path, and returns the run's manifest.

    The keywords are the `export` command's flags; `beam_args` holds those that are Beam's.
    """
    loaded = job if isinstance(job, Job) else load_job(job)
    return run_export(loaded, Runner(beam_args), None, create_table=create_table, as_of=as_of)


def run_export(
    job: Job,
    runner: Runner,
    watcher: _progress.Watcher | None,
    *,
    create_table: bool,
    as_of: str | datetime | None,
) -> Manifest:
    moment = None if as_of is None else _clock.parse_as_of(as_of)
    output = output_folder(job)
    repair_pointer(output)
    plan, run = plan_run(job, read_state(output), moment, create_table)
    # An output that cannot be written is found now, and not by every worker.
    _files.write_bytes(plan.folder.scratch("started"), b"", durable=False)
    input_bytes = sum(span.file.size for task in run.shards for span in task.shard)
    try:
        with _progress.watched(plan, watcher), _files.explained():
            runner.run(lambda pipeline: build_export(pipeline, plan, run), input_bytes)
        if failure := load_error(plan.folder.failure):
            raise failure[0]
        if not read_state(output).has(plan.folder.run_id):
            raise UnavailableError(f"{output}: the pipeline ended without committing.\nSee the runner's log.")
    finally:
        with suppress(Error):
            _clean_up(plan.folder)
    return read_manifest(plan.folder)


def _clean_up(folder: RunFolder) -> None:
    committed = read_state(folder.output).has(folder.run_id)
    _files.remove_tree(folder.scratch() if committed else folder.path)
