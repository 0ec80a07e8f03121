"""The graph's last step: the manifest, then `state.json`, then the pointer."""

from slicebeam.errors import UnavailableError
from slicebeam.pipeline import _progress
from slicebeam.pipeline._manifest import build_manifest, write_manifest
from slicebeam.pipeline._run import Plan, Run
from slicebeam.pipeline._state import RunRecord, State, repair_pointer, update_state


def commit(plan: Plan, run: Run) -> Run:
    def with_this_run(state: State) -> State:
        if state.has(plan.folder.run_id):
            return state
        if (state.latest and state.latest.run_id) != plan.parent_id:
            raise UnavailableError(
                f"{plan.folder.output}: another export committed while this one ran, so this one did not.\n"
                "Run it again, so that the table and the latest checkpoint agree."
            )
        record = RunRecord(run_id=plan.folder.run_id, timestamp_ms=plan.timestamp_ms)
        return state.model_copy(update={"runs": (*state.runs, record)})

    _progress.start(plan, "Committing")
    sent, acknowledged = sum(part.rows for part in run.parts), run.written.rows + run.deleted.rows
    if acknowledged != sent:
        raise UnavailableError(
            f"{plan.table}: {acknowledged:,} rows were acknowledged of {sent:,}, so the run did not commit.\n"
            "The runner lost or repeated a result: see its log, and run again."
        )
    write_manifest(plan.folder, build_manifest(plan, run))
    update_state(plan.folder.output, with_this_run)
    repair_pointer(plan.folder.output)
    return run
