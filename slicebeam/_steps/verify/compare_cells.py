"""The stage that reads the expected rows back, counts how they differ and, for a repair, sends them again."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from slicebeam._base.shown_values import to_json
from slicebeam._columns import arrays
from slicebeam._output.changes import Change, Operation, RowEncoder
from slicebeam._output.state import RunRecord
from slicebeam._steps import progress
from slicebeam._steps.sink.sending import check_acknowledged, restoring, send
from slicebeam._steps.sink.table_stage import TableStage
from slicebeam._steps.stored_rows.catalog import ChosenRows
from slicebeam._steps.verify.expected import Expected, Verification
from slicebeam._steps.verify.findings import describe
from slicebeam.bigtable._client.compare import Kind, compare
from slicebeam.bigtable._client.opening import reader_of
from slicebeam.bigtable._table.interface import Mutations, Table, Versions
from slicebeam.bigtable._table.reading import Cells, Selection, TableReader, column_name, positions
from slicebeam.reader._protocol import markers

# How many findings of each kind are listed. The counts are always complete.
LISTED = 20
_NO_DIFFERENCE = "cells_written_later"

# The counts and the listed findings, as `verify --json` prints them.
Findings = dict[str, Any]


def differs(found: Findings) -> bool:
    return any(found[kind] for kind in found["listed"] if kind != _NO_DIFFERENCE)


@dataclass(frozen=True)
class _Task:
    encoder: RowEncoder
    change: Change
    is_of_any_age: bool = False
    is_strict: bool = False
    # None for all rows.
    chosen: ChosenRows | None = None
    # Its rows are known to be extra, and need not be read.
    is_extra: bool = False

    @property
    def rows(self) -> int:
        return self.chosen.count if self.chosen else self.change.rows


@dataclass(frozen=True)
class _Tally:
    counts: Counter[str] = field(default_factory=Counter)
    listed: dict[str, list[dict[str, Any]]] = field(default_factory=dict)


class CompareCells(TableStage[Expected, Sequence[_Task], _Tally, Findings]):
    id = "compare-cells"

    def __init__(self, work: Verification) -> None:
        super().__init__(work.scratch)
        self._work = work

    def plan(self, given: Expected) -> list[Sequence[_Task]]:
        work, tasks = self._work, _sampled(list(self._tasks(given)), self._work.sample)
        tasks += [_Task(RowEncoder({}, (), 0), change, is_extra=True) for change in given.extra]
        if work.lease:
            # These are all the rows to compare. Which of them need mending is not known yet.
            progress.start(work.lease.output, self.id, "Checking", sum(task.rows for task in tasks))
        # Workers share nothing, so under a rate limit one worker mends everything.
        return [tasks] if work.lease and work.settings.max_rows_per_second else [[task] for task in tasks]

    def work(self, task: Sequence[_Task]) -> _Tally:
        work, tally = self._work, _Tally()
        table = self.table(work.table, work.settings)
        reader = reader_of(table, work.settings)
        for one in task:
            if mends := self._compare(reader, one, tally):
                self._send(table, mends)
            if work.lease:
                work.lease.renew()
                progress.advance(work.lease.output, one.rows)
        return tally

    def gather(self, given: Expected, results: list[_Tally]) -> Findings:
        counts = sum((tally.counts for tally in results), Counter(rows_extra=given.extra_rows))
        kinds = [*get_args(Kind), *["rows_extra"] * self._work.strict]
        names = ["rows_checked", "cells_checked", *kinds, *["rows_repaired"] * bool(self._work.lease)]
        listed = {kind: [one for tally in results for one in tally.listed.get(kind, ())] for kind in kinds}
        return {
            "rows_in_run": sum(task.rows for task in self._tasks(given)),
            **{name: counts[name] for name in names},
            "listed": {kind: found[:LISTED] for kind, found in listed.items()},
        }

    def _tasks(self, given: Expected) -> Iterator[_Task]:
        catalog = self._work.catalog
        if given.newest_rows is not None:
            for stored, chosen in catalog.chosen(given.newest_rows):
                yield replace(self._task(stored.run.record, stored.encoder, stored.change), chosen=chosen)
            return
        content = given.changes.read()
        for change in content.changes:
            task = self._task(catalog.runs[-1].record, content.encoder, change.with_unchanged)
            yield replace(task, is_of_any_age=True) if change.entry in given.of_any_age else task

    def _task(self, run: RunRecord, encoder: RowEncoder, change: Change) -> _Task:
        work = self._work
        if change.operation in (Operation.REMOVE, Operation.DELETE_ROWS):
            return _Task(encoder, change)  # What has been written there since may be another job's.
        if encoder.has_event_time(change):
            return _Task(encoder, change, is_strict=work.strict and work.covers_all_runs)
        is_strict = work.strict and (work.covers_all_runs or not run.backfill)
        if work.restored_ms > encoder.timestamp_ms and not run.backfill:
            return _Task(encoder.restored_at(work.restored_ms), change, True, is_strict)
        return _Task(encoder, change, run.snapshot, is_strict)

    def _compare(self, reader: TableReader, task: _Task, tally: _Tally) -> Sequence[Mutations]:
        """Adds to the tally. For a repair, it returns what must be sent."""
        work, wanted, erased = self._work, task.encoder.mutations(task.change), task.change.erased()
        if task.is_extra:
            tally.listed.setdefault("rows_extra", []).extend(
                to_json({"key": key}) for key in wanted.keys[:LISTED].to_pylist()
            )
            return [wanted] if work.lease else []
        if task.chosen:
            wanted, erased = wanted.take(task.chosen.indices()), erased[task.chosen.indices()]
        tally.counts.update(rows_checked=task.rows, cells_checked=task.rows * len(wanted.cells))
        is_wrong = np.zeros(task.rows, bool)
        for finding in compare(reader, wanted, erased, task.is_of_any_age, task.is_strict):
            tally.counts[finding.kind] += len(finding.rows)
            is_wrong[finding.rows] |= finding.kind != _NO_DIFFERENCE
            listed = tally.listed.setdefault(finding.kind, [])
            for index in range(min(len(finding.rows), LISTED - len(listed))):
                listed.append(describe(work.history, task.encoder, task.change, wanted, finding, index))
        unmarked = self._unmarked(reader, task, wanted, tally)
        if not work.lease:
            return []
        tally.counts["rows_repaired"] += int((is_wrong | unmarked).sum())
        marks = (
            [markers.staged(work.marked_as or "", wanted.take(np.flatnonzero(unmarked)))]
            if unmarked.any()
            else []
        )
        if not is_wrong.any():
            return marks
        wrong = replace(wanted.take(np.flatnonzero(is_wrong)), nulls_delete=Versions.UP_TO)
        if not wrong.cells:
            return list(_deletes_of_older_cells(reader, wrong, task.encoder.timestamp_ms))
        return [*(restoring(wrong) if task.is_strict else [wrong]), *marks]

    def _unmarked(
        self, reader: TableReader, task: _Task, wanted: Mutations, tally: _Tally
    ) -> NDArray[np.bool_]:
        """Tallies the rows of nulls alone that a Reader would not find."""
        name = self._work.marked_as
        if not name or task.change.raw_cells or not (is_null := markers.all_null(wanted)).any():
            return np.zeros(task.rows, bool)
        columns = [markers.column_prefix(name) + column_name(*cell[:2]) for cell in wanted.cells]
        keys = wanted.keys.filter(arrays.from_numpy(is_null))
        marked = Cells.concat(reader.read(keys, Selection(columns, is_most_of_the_row=True))).keys
        unmarked = is_null & (positions(wanted.keys, marked) < 0)
        tally.counts["rows_missing"] += int(unmarked.sum())
        missing = wanted.keys.filter(arrays.from_numpy(unmarked))[:LISTED].to_pylist()
        tally.listed.setdefault("rows_missing", []).extend(to_json({"key": key}) for key in missing)
        return unmarked

    def _send(self, table: Table, mends: Sequence[Mutations]) -> None:
        work = self._work
        assert work.lease is not None
        writer = table.writer(work.settings.max_rows_per_second, work.lease.renew, self.on_throttled)
        counts = send(writer, mends)
        check_acknowledged(work.table, sum(len(one.keys) for one in mends), counts.rows)


def _deletes_of_older_cells(reader: TableReader, rows: Mutations, time_ms: int) -> Iterator[Mutations]:
    """Deleting the whole rows again would lose what has been written there since."""
    cells = Cells.concat(reader.read(rows.keys, Selection(last_ms=time_ms)))
    for name in pc.unique(cells.columns).to_pylist():
        keys, (family, _, qualifier) = cells.of_columns([name]).keys, name.partition(b":")
        yield Mutations(keys, [(family.decode(), qualifier, pa.nulls(len(keys), pa.large_binary()))], time_ms)


def _sampled(tasks: Sequence[_Task], sample: int | None) -> list[_Task]:
    starts = np.cumsum([0, *(task.rows for task in tasks)])
    if sample is None or sample >= starts[-1]:
        return [task for task in tasks if task.rows]
    drawn = np.sort(np.random.default_rng().choice(starts[-1], sample, replace=False))
    sampled = []
    for task, start, rows in zip(
        tasks, starts, np.split(drawn, np.searchsorted(drawn, starts[1:-1])), strict=False
    ):
        if len(rows):
            mask = np.zeros(task.change.rows, bool)
            mask[task.chosen.indices()[rows - start] if task.chosen else rows - start] = True
            sampled.append(replace(task, chosen=ChosenRows.of(mask)))
    return sampled
