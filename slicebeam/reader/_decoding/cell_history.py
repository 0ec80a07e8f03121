"""The type and encoding in which each run wrote a cell. A cell's bytes do not tell."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from slicebeam._columns.types import ValueType
from slicebeam._output.folder import RunFolder
from slicebeam._output.manifest import read_manifest
from slicebeam._output.state import RunRecord, State
from slicebeam._output.stored_layout import StoredLayout
from slicebeam.bigtable._layout.cell_format import CellFormat
from slicebeam.bigtable._layout.row_layout import Cell, RowLayout
from slicebeam.bigtable._table.address import is_local
from slicebeam.bigtable._table.reading import binary_column
from slicebeam.errors import DataError


def decoded(cell: bytes, format: CellFormat | None) -> Any:
    """The cell's value, or {"hex": ...} if its format is unknown or does not fit."""
    if format is not None:
        with suppress(DataError):
            return format.decode(binary_column([cell]))[0].as_py()
    return {"hex": cell.hex()}


class CellHistory:
    """Reads a run's manifest when it is first asked about that run."""

    def __init__(self, output: str, state: State) -> None:
        self._output, self._state = output, state.with_pending_committed()
        self._pending_id = state.pending and state.pending.run.run_id
        self._manifests: dict[str, Mapping[str, Any]] = {}
        self._entries: dict[str, list[StoredLayout]] = {}

    def retyped(
        self, table: str | None, layouts: Sequence[RowLayout], types: Mapping[str, ValueType]
    ) -> Iterator[tuple[str, CellFormat, CellFormat]]:
        """Each cell that these entries would write in another format than the last run, with the old and the new."""
        latest = self._state.latest
        last_table = self._manifest(latest).get("table") if latest else None
        # A SQLite table may have moved with its folder.
        if not (latest and table and last_table) or (table != last_table and not is_local(table)):
            return
        for layout in layouts:
            known = self._formats(latest, layout)
            for cell in layout.cells:
                old, new = known.get(str(cell)), layout.format_of(cell, types)
                if old and not old.reads_like(new):
                    yield str(cell), old, new

    def format_at(
        self, timestamp_ms: int, layout: RowLayout, cell: Cell, types: Mapping[str, ValueType]
    ) -> CellFormat | None:
        """Of the version with this time, of a cell of the latest run. None if it may be one of several."""
        runs, name, latest = self._state.runs, str(cell), layout.format_of(cell, types)
        if self._state.latest and self._state.latest.snapshot:  # It has left no cell in another form.
            return latest
        if layout.time:  # An event's time does not tell which run wrote it.
            return None if any(name in run.retyped for run in runs) else latest
        for index, run in enumerate(runs):
            if run.timestamp_ms == timestamp_ms:
                if own := self._formats(run, layout).get(name):
                    return own
                since = [later for later in runs[index + 1 :] if not later.backfill] + [run] * run.backfill
                return None if any(name in other.retyped for other in since) else latest
        return latest

    def _formats(self, run: RunRecord, layout: RowLayout) -> dict[str, CellFormat]:
        """By cell. Where several of the run's entries have a cell, the one with this layout's key counts."""
        if run.run_id not in self._entries:
            self._entries[run.run_id] = [
                StoredLayout(**entry) for entry in self._manifest(run).get("rows", ())
            ]
        entries = sorted(self._entries[run.run_id], key=lambda entry: entry.key == layout.key.text)
        return {cell.name: entry.format_of(cell) for entry in entries for cell in entry.cells}

    def _manifest(self, run: RunRecord) -> Mapping[str, Any]:
        """Empty for a run whose files are gone, which must not stop the runs after it."""
        if run.run_id not in self._manifests:
            self._manifests[run.run_id] = {}
            with suppress(DataError):
                folder = RunFolder(self._output, run.run_id)
                self._manifests[run.run_id] = read_manifest(folder, run.run_id == self._pending_id)
        return self._manifests[run.run_id]
