"""Warns where a run, sound in itself, may not leave the table as its user expects after the earlier runs."""

from collections.abc import Sequence

from slicebeam._base import run_warnings
from slicebeam._base.text import plural, quote
from slicebeam._output.state import State
from slicebeam._output.tokens import last_readers
from slicebeam._steps.operator import Operator
from slicebeam._steps.plan import Plan
from slicebeam.bigtable._client.opening import open_table
from slicebeam.bigtable._layout.cell_format import CellFormat
from slicebeam.bigtable._layout.event_time import format_ms
from slicebeam.bigtable._table.interface import SchemaDeniedError
from slicebeam.pipeline._planning import operators
from slicebeam.pipeline._planning.selection import SelectedInput


def warn_of_lost_table(plan: Plan, state: State) -> None:
    """For a run that sends only what is new, and that would create its table. `state` has the committed runs."""
    sends_all = plan.history.reads_all or any(operator.sends_everything for operator in plan.operators)
    url, families = plan.table.url, plan.encoder.families
    if sends_all or not (url and plan.table.may_create and any(run.rows for run in state.runs)):
        return
    with open_table(url, plan.table.settings) as table:
        try:
            present = table.families()
        except SchemaDeniedError:
            return
    if present is None or (families and present.keys().isdisjoint(families)):
        resend = (operators.of_run(state.latest) or Operator).resend_flag
        run_warnings.warn(
            f"{url} lacks the rows of {plural(len(state.runs), 'earlier run')}: the table or its families "
            "are missing, and an export makes them anew with only the new rows. If the real table is elsewhere, "
            f"put it back. Either way, export once with {resend}, so that one table has every row."
        )


def warn_of_retyped_cells(retyped: Sequence[tuple[str, CellFormat, CellFormat]]) -> None:
    for cell, old, new in retyped:
        run_warnings.warn(
            f"The cell {quote(cell)} was {old} in the last run, and is {new} in this one. Rows that this run "
            'does not write keep the old form, so readers will meet both. Declare its type under "outputs" to '
            "keep one, or write the new form to another cell."
        )


def warn_of_mended_files(plan: Plan, state: State, selections: Sequence[SelectedInput]) -> None:
    """A file that is read again gets the newest timestamp, also for rows that later files have updated."""
    runs = [run for run in state.runs if not run.backfill]
    places = {run.run_id: place for place, run in enumerate(runs)}
    for query, selection in enumerate(selections):
        if not any(entry.query == query and not entry.layout.time for entry in plan.entries):
            continue
        readers = last_readers(plan.folder.output, state.tokens, query, selection.changed.values())
        for file, name in selection.changed.items():
            place = places[readers[name]]
            if later := len(runs) - 1 - place:
                run_warnings.warn(
                    f"{file.path} has changed since its export, and is read again whole. Its rows replace any "
                    f"newer values that {plural(later, 'later run')} wrote for their keys. To send it beneath those "
                    "instead, undo this run with `slicebeam revert`, move the file out of the source, and export "
                    f"it with --backfill --as-of {format_ms(runs[place].timestamp_ms)} --set "
                    f"queries.{query}.source=PATH.",
                    topic=f"mended files of query {query}",
                )
