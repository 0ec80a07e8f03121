"""Plans a snapshot run: which earlier rows it compares with, whether it may trust them, and when rows fall due."""

from collections.abc import Sequence
from dataclasses import replace

from slicebeam._base import run_warnings
from slicebeam._base.text import plural, quote
from slicebeam._output.changes import ChangeSet
from slicebeam._output.folder import RunFolder
from slicebeam._output.index import read_changes
from slicebeam._output.state import RunRecord, State
from slicebeam._steps.exchange.routing import STORED_REMEDY
from slicebeam._steps.plan import Plan, SnapshotPlan
from slicebeam._steps.stored_rows.catalog import Catalog, since_last_full_read
from slicebeam._steps.stored_rows.index_file import read_snapshot_index
from slicebeam._storage import filesystem
from slicebeam._storage.concurrent import map_paths
from slicebeam.bigtable._client.opening import open_table
from slicebeam.bigtable._table.interface import Family, SchemaDeniedError
from slicebeam.errors import DataError, UnavailableError
from slicebeam.pipeline._config.job import Job, SnapshotKeys
from slicebeam.pipeline._config.options import RunOptions
from slicebeam.pipeline._planning import operators
from slicebeam.pipeline._planning.row_entries import LaidOut
from slicebeam.pipeline._planning.selection import SelectedInput
from slicebeam.query._connectors.files import FileConnector
from slicebeam.query._formats.empty_files import is_skipped

_UNIT_MS = {"s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
# Without an index, keys are made again from checkpoints. Beyond the last whole input, at most so many runs are read.
_OLDER_RUNS = 7


def check_flags(job: Job, options: RunOptions) -> None:
    if job.snapshot and options.backfill:
        raise job._file.error(
            ("snapshot",),
            "--backfill would put older rows beneath a table that is to equal the latest input.\nLeave it out.",
        )


def with_snapshot(
    job: Job,
    stored: State,
    options: RunOptions,
    laid_out: LaidOut,
    selections: Sequence[SelectedInput],
    plan: Plan,
) -> Plan:
    _refuse_waiting_files(selections)
    state, history = stored.with_pending_committed(), plan.history
    families = _families(plan)
    earlier = None if options.full_refresh else _indexed_run(plan, state)
    # A family that the job needs and the table has lost is made anew, empty. A pending run may yet create it.
    if earlier and families and not stored.pending and _lost(earlier, families) & {*plan.encoder.families}:
        earlier = None
    trusts_index, earlier = earlier is not None, earlier or _known_runs(plan, state)
    history = replace(history, record=history.record.replace(snapshot=True))
    if not trusts_index:  # A repeated run sends only a difference, and would mend nothing.
        history = replace(history, rerun_candidate=None, rerun_was_pending=False)
    queries = {entry.query for entry in plan.entries}
    queries |= {number for number, query in enumerate(laid_out.queries) if query.lacks_types}
    # A group is made of the rows that could be read. Carried over, it might be one that tonight suppresses.
    queries -= {number for number in queries if operators.of_query(job, number)}
    inputs = [selections[query].inputs for query in sorted(queries)]
    is_known = families is not None and not stored.pending
    snapshot = SnapshotPlan(
        earlier=earlier,
        trusts_index=trusts_index,
        refresh_after_ms=_refresh_after_ms(job, plan, families),
        queries=frozenset(queries),
        empty_file=next(
            (
                file.path
                for one in inputs
                if isinstance(one, FileConnector)
                for file in one.files
                if is_skipped(file)
            ),
            None,
        ),
        allows_unknown_keys="unreadable" in options.accept
        or plan.history.rerun_candidate is not None  # A retry is no second night.
        or not _had_unknown_keys(plan, state.latest),
        lost_families=_lost(earlier, families or {}) - {*plan.encoder.families} if is_known else frozenset(),
    )
    return replace(plan, history=history, snapshot=snapshot)


def _refuse_waiting_files(selections: Sequence[SelectedInput]) -> None:
    if waiting := [file for selection in selections for file in selection.waiting]:
        raise UnavailableError(
            f"{waiting[0].path}: {plural(len(waiting), 'file')} not ready, and a snapshot without them would remove "
            "their rows.\nRun again when they are complete, or move them out of the source."
        )


def _indexed_run(plan: Plan, state: State) -> Catalog | None:
    """The last run, if its index says what the run's table holds."""
    if state.latest is None or state.latest.run_id != state.indexed_run:
        return None
    folder = RunFolder(plan.folder.output, state.indexed_run)
    content = read_changes(folder, remedy=STORED_REMEDY)
    if content.table != plan.table.url:
        return None
    read_snapshot_index(folder)  # Damage is found now, and not after all input has been read.
    return Catalog().with_run(state.latest, folder, content, uses_index=True)


def _known_runs(plan: Plan, state: State) -> Catalog:
    """The kept runs that have written to the run's table, back to the last snapshot there."""
    most = len(since_last_full_read(state.runs)) + _OLDER_RUNS + len(state.abandoned_runs)
    found: list[tuple[RunRecord, RunFolder, ChangeSet]] = []
    since_ms = max((run.timestamp_ms for run in state.runs if run.snapshot), default=-1)
    kept_ms = {run.timestamp_ms for run in state.abandoned_runs}
    is_complete = all(time < since_ms or time in kept_ms for time in state.abandoned_ms)
    for record in reversed([*state.runs, *state.abandoned_runs]):
        folder = RunFolder(plan.folder.output, record.run_id)
        content = changes_if_whole(folder) if len(found) < most and not record.removed else None
        if content is None:
            is_complete = False
        elif content.table == plan.table.url:
            found.append((record, folder, content))
            if record.snapshot and record not in state.abandoned_runs:
                break
    if not is_complete:
        run_warnings.warn(
            "The keys of some earlier runs are not known, so rows that have left the source since may stay in the "
            "table. `slicebeam verify --strict` finds them, and `slicebeam repair` removes them."
        )
    catalog = Catalog()
    for record, folder, content in reversed(found):
        catalog = catalog.with_run(record, folder, content, uses_index=False)
    return catalog


def changes_if_whole(folder: RunFolder) -> ChangeSet | None:
    try:
        content = read_changes(folder)
    except DataError:
        return None
    files = {file for change in content.changes for file in change.files}
    return content if all(map_paths(filesystem.stat, list(files))) else None


def _had_unknown_keys(plan: Plan, run: RunRecord | None) -> bool:
    if run is None or not run.snapshot:
        return False
    try:
        return read_snapshot_index(RunFolder(plan.folder.output, run.run_id)).had_unknown_keys
    except DataError:  # --full-refresh must get past a damaged index.
        return False


def _families(plan: Plan) -> dict[str, Family] | None:
    """None if these credentials may not read them."""
    with open_table(plan.table.url or "", plan.table.settings) as table:
        try:
            return table.families() or {}
        except SchemaDeniedError:
            return None


def _lost(earlier: Catalog, families: dict[str, Family]) -> frozenset[str]:
    used = {family for cells in earlier.cell_sets.values() for family, _ in cells}
    return frozenset(used.difference(families))


def _refresh_after_ms(job: Job, plan: Plan, families: dict[str, Family] | None) -> int | None:
    given = job.snapshot.refresh_after if isinstance(job.snapshot, SnapshotKeys) else None
    if given == "never":
        return None
    if given is None and families is None:
        raise job._file.error(
            ("snapshot",),
            "these credentials may not read the table's families, so it is not known whether unchanged cells "
            "expire.\nSet refresh_after to half the families' maximum age, as in snapshot: {refresh_after: 7d}, "
            "or to never.",
        )
    ages = [(families or {}).get(name, Family()).max_age_s for name in plan.encoder.families]
    limits = [(round(1000 * age), name) for age, name in zip(ages, plan.encoder.families, strict=True) if age]
    max_age_ms, family = min(limits, default=(None, ""))
    if given is None:
        return max_age_ms and max_age_ms // 2
    after_ms = round(float(given[:-1]) * _UNIT_MS[given[-1]])
    if max_age_ms and after_ms >= max_age_ms:
        run_warnings.warn(
            f"refresh_after is {given}, but family {quote(family)} keeps cells for only {max_age_ms / 86_400_000:g} "
            "days, so unchanged rows will expire. Lower it, or leave it out."
        )
    return after_ms
