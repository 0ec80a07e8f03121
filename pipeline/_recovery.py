"""Work on a stored run, from its own files: finishing it when it is pending, and deleting its cells."""

from functools import partial

from slicebeam.pipeline import _progress
from slicebeam.pipeline._folder import RunFolder
from slicebeam.pipeline._hold import Hold
from slicebeam.pipeline._index import read_index
from slicebeam.pipeline._job import Job
from slicebeam.pipeline._planner import table_settings
from slicebeam.pipeline._run import Run, Target
from slicebeam.pipeline._runner import Runner
from slicebeam.pipeline._signature import resolved_table
from slicebeam.pipeline._state import read_state


def stored_run(job: Job, hold: Hold, run_id: str) -> tuple[Target, Run]:
    """The job gives only the connection settings."""
    folder = RunFolder(hold.output, run_id)
    table, load, parts = read_index(folder)
    target = Target(
        folder, hold, load.types, load.layouts, resolved_table(table, hold.output), table_settings(job)
    )
    return target, Run((), load.timestamp_ms, parts=tuple(parts))


def finish_pending(job: Job, hold: Hold, runner: Runner) -> str | None:
    """Returns the id of the run that it committed."""
    pending = read_state(hold.output).pending
    if pending is None:
        return None
    from slicebeam.pipeline import _graph

    target, run = stored_run(job, hold, pending.run.run_id)
    _progress.start(target, f"Finishing run {pending.run.run_id}")
    return runner.run(run, partial(_graph.finish, target), hold.folder.scratch(), run.stored_bytes)


def finish_revert(job: Job, hold: Hold, runner: Runner, keep_cells: bool = False) -> int:
    """Returns the number of rows from which versions were deleted."""
    reverting = read_state(hold.output).reverting
    if reverting is None:
        return 0
    rows = 0
    if not keep_cells:
        from slicebeam.pipeline import _graph

        target, run = stored_run(job, hold, reverting.run_id)
        rows = runner.run(run, partial(_graph.revert, target), hold.folder.scratch(), run.stored_bytes)
    hold.update(lambda state: state.but(reverting=None).littered(reverting.run_id))
    return rows
