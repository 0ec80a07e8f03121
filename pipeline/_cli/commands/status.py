"""`slicebeam status`."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from slicebeam._base.text import byte_size, plural
from slicebeam._output.lease import describe, live_lease
from slicebeam._output.reverted import RevertedRun, read_reverted
from slicebeam._output.state import Failure, RunRecord, State, read_state
from slicebeam.bigtable._layout.event_time import format_ms
from slicebeam.errors import Error
from slicebeam.pipeline._cli import trend
from slicebeam.pipeline._cli.commands import Answer
from slicebeam.pipeline._cli.terminal import facts, grid, short_path, stacked
from slicebeam.pipeline._config.job import Job
from slicebeam.pipeline._config.job_file import load_job
from slicebeam.pipeline._config.options import RunOptions
from slicebeam.pipeline._config.places import output_folder
from slicebeam.pipeline._planning.selection import select_inputs

_SHOWN_RUNS, _SHOWN_FAILURES = 10, 3


def run(arguments: Namespace) -> Answer:
    job = load_job(arguments.job, dict(arguments.set))
    output = output_folder(job)
    state = read_state(output)
    lease, waits = live_lease(output, state), _waits(job, state, RunOptions.of(vars(arguments)))
    runs = [_described(run, "committed") for run in state.runs]
    runs += [_described(state.pending.run, "pending")] if state.pending else []
    runs += [_described(state.reverting, "reverting")] if state.reverting else []
    last_runs = trend.trend(output, state, _SHOWN_RUNS)
    reverted = read_reverted(output)
    data = {
        "output": output,
        "published": state.latest and state.latest.run_id,
        "names": [one.name for one in state.publications],
        "unpurged": state.unpurged_run,
        "held_by": lease and lease.model_dump(exclude={"has_lock"}),
        "runs": runs,
        "failures": [failure.model_dump() for failure in state.failures],
        "waiting": waits,
        "trend": last_runs,
        "reverted": [one.model_dump() for one in reverted],
    }
    failures = state.failures[-_SHOWN_FAILURES:]
    overtaken = [one for one in failures if _is_overtaken(one, state)]
    summary = {
        "latest run": state.latest.run_id if state.latest else "none",
        "read as": ", ".join(one.name for one in state.publications) or None,
        "held by": describe(lease) if lease else None,
        "unfinished": None if lease else _shown_unfinished(state),
        "waiting" if job.incremental else "each run": waits.get("error") or _shown_waits(waits, job),
        "reverted": "\n".join(map(_shown_reverted, reverted[-_SHOWN_FAILURES:])) or None,
        "failures": _shown_failures([one for one in failures if one not in overtaken]),
        "past failures": _shown_failures(overtaken),
    }
    by_id = {one["run_id"]: one for one in last_runs}
    lines = [_line(one | by_id.get(one["run_id"], {})) for one in runs[-_SHOWN_RUNS:]]
    rows = sum(run.rows for run in state.runs)
    headline = f"{short_path(output)}: {plural(len(state.runs), 'run')}, {plural(rows, 'row')} in all."
    table = [grid(["Run", "Status", "Timestamp", "Rows", *trend.HEADINGS, "Note"], lines)] if lines else []
    return Answer(data, stacked(facts(headline, summary), *table))


def _shown_unfinished(state: State) -> str | None:
    if state.unpurged_run:
        return "Readers may not see the latest run yet; the next export finishes it"
    return "the next export finishes it" if state.is_unfinished else None


def _shown_reverted(run: RevertedRun) -> str:
    return f"{run.run_id}, at {format_ms(run.reverted_ms)}" + (
        ", with its cells kept" if run.kept_cells else ""
    )


def _line(run: dict[str, Any]) -> list[str]:
    notes = [note for note in ("backfill", "removed") if run[note]] + trend.shown_notes(run)
    time, rows = format_ms(run["timestamp_ms"]), f"{run['rows']:,}"
    return [run["run_id"], run["status"], time, rows, *trend.shown_counts(run), ", ".join(notes)]


def _described(run: RunRecord, status: str) -> dict[str, Any]:
    return {"status": status, **run.model_dump(exclude={"fingerprint"})}


def _is_overtaken(failure: Failure, state: State) -> bool:
    """Whether a run has succeeded since. An id starts with the second at which its run began."""
    began = failure.run_id.partition("-")[0]
    later = (run.run_id.partition("-")[0] > began for run in state.runs if not run.backfill)
    return not state.is_unfinished and any(later)


def _shown_failures(failures: Sequence[Failure]) -> str | None:
    return "\n".join(f"{format_ms(one.time_ms)} {_first_line(one.message)}" for one in failures) or None


def _first_line(message: str) -> str:
    return message.partition("\n")[0]


def _waits(job: Job, state: State, options: RunOptions) -> dict[str, Any]:
    """What the next export would read. A source that cannot be listed must not hide the rest of the status."""
    try:
        _, selections, _ = select_inputs(job, state.with_pending_committed(), options)
    except Error as error:
        return {"error": _first_line(str(error))}
    return {
        "files": sum(len(one.inputs.files) for one in selections),
        "bytes": sum(file.size for one in selections for file in one.inputs.files),
        "changed": sum(len(one.changed) for one in selections),
        "not_ready": sum(len(one.waiting) for one in selections),
    }


def _shown_waits(waits: dict[str, Any], job: Job) -> str:
    changed = f", {waits['changed']:,} of them changed since their export" if waits["changed"] else ""
    not_ready = f"\n{plural(waits['not_ready'], 'file')} not ready" if waits["not_ready"] else ""
    files = f"{plural(waits['files'], 'file')} ({byte_size(waits['bytes'])})"
    if not job.incremental:
        return "reads the whole source" + (f": {files}" if waits["files"] else "") + not_ready
    return (files if waits["files"] else "nothing new") + changed + not_ready
