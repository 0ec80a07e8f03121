"""One run as a Reader sees it: which cells to ask for, and what they mean."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from slicebeam._base.text import quote, suggest
from slicebeam._columns.types import ValueType
from slicebeam._output.stored_layout import StoredLayout
from slicebeam.bigtable._layout.row_layout import Cell, RowLayout
from slicebeam.bigtable._table.reading import Cells, Selection, take
from slicebeam.errors import DataError, JobError
from slicebeam.reader._decoding.columns import cell_place, decode_column, locate
from slicebeam.reader._protocol import markers


class Rows(NamedTuple):
    found: NDArray[np.bool_]
    # By output.
    columns: dict[str, pa.Array]


@dataclass(frozen=True, eq=False)
class View:
    run_id: str
    table: str
    layouts: Sequence[RowLayout]
    types: Mapping[str, ValueType]
    # The name under which the run is published, and the newest timestamp that belongs to it.
    name: str | None = None
    timestamp_ms: int | None = None
    # By cell whose type the job has changed: the timestamp from which it has the present one.
    retyped_ms: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, run_id: str, table: str, entries: Iterable[Mapping[str, Any]], **others: Any) -> "View":
        """`entries` are the `rows` of a manifest."""
        stored = [StoredLayout(**entry) for entry in entries if entry["cells"]]
        types: dict[str, ValueType] = {}
        for entry in stored:
            if entry.timestamp != "run":
                types.setdefault(entry.timestamp.output, ValueType("int64"))
            types |= {name: ValueType(kind) for name, kind in entry.key_types.items()}
            types |= {cell.output: cell.value_type for cell in entry.cells if cell.output}
        try:
            return cls(run_id, table, [entry.layout(types) for entry in stored], types, **others)
        except ValueError as error:
            raise DataError(
                f"{table}: the entries of run {run_id} are damaged ({error}).\nExport the job again."
            ) from error

    def outputs(self, layouts: Iterable[RowLayout], chosen: Sequence[str] | None, added: str) -> list[str]:
        """The chosen outputs of these entries, or else all. The caller gives out a column named `added` too."""
        known = list(dict.fromkeys(name for layout in layouts for name in layout.cell_outputs))
        if isinstance(chosen, str):
            raise JobError(f"outputs is the one text {quote(chosen)}.\nGive a list of names.")
        outputs = known if chosen is None else list(dict.fromkeys(map(str, chosen)))
        for name in outputs:
            if name not in known:
                raise JobError(
                    f"{self.table}: these rows have no output {quote(name)}.\n{suggest(name, known)}"
                )
        if added in outputs:
            raise JobError(
                f"{self.table}: the output {quote(added)} has the name of a column that the Reader adds.\n"
                "Rename it in the job, or choose the other outputs."
            )
        return outputs

    def selection(self, layouts: Iterable[RowLayout], outputs: Collection[str]) -> Selection:
        """The cells of other outputs are read too, without their values, since they show that a row exists."""
        cells = [cell for layout in layouts for cell in layout.cells]
        names = set(map(_column, cells))
        valueless = names.difference(_column(cell) for cell in cells if cell.output in outputs)
        if self.name:
            names |= {markers.column_prefix(self.name) + name for name in names}
        return Selection(
            sorted(names), last_ms=self.timestamp_ms, is_most_of_the_row=True, valueless=sorted(valueless)
        )

    def visible(self, cells: Cells) -> Cells:
        return markers.applied(self.name, cells) if self.name else cells

    def decode(
        self, cells: Cells, entries: Sequence[tuple[RowLayout, pa.Array]], outputs: Sequence[str]
    ) -> Rows:
        """Each entry comes with its key for every row, which is null where the row is not one of its own."""
        rows = len(entries[0][1])
        found, columns = np.zeros(rows, bool), dict[str, pa.Array]()
        for layout, keys in entries:
            located = locate(cells, keys, list(map(_column, layout.cells)))
            found |= (located >= 0).any(axis=0)
            for cell, lines in zip(layout.cells, located, strict=True):
                if cell.output and cell.output in outputs:
                    format, values = layout.format_of(cell, self.types), take(cells.values, lines)
                    self._check_age(cells, cell, lines, format.type)
                    column = decode_column(self.table, str(cell), keys, values, format)
                    earlier = columns.get(cell.output)
                    columns[cell.output] = column if earlier is None else pc.coalesce(earlier, column)
        columns |= {name: pa.nulls(rows, self.types[name].arrow) for name in outputs if name not in columns}
        return Rows(found, {name: columns[name] for name in outputs})

    def _check_age(self, cells: Cells, cell: Cell, lines: NDArray[np.int64], kind: ValueType) -> None:
        """Bytes of the former type could decode without an error, and be wrong."""
        if (since_ms := self.retyped_ms.get(str(cell))) is None:
            return
        present = lines[lines >= 0]
        if len(older := present[cells.timestamps_us[present] < since_ms * 1000]):
            raise DataError(
                f"{cell_place(self.table, cells.keys[int(older[0])].as_py(), str(cell))}: it was written before the "
                f"job made this cell {kind}.\nExport the row again, or leave this output out."
            )


def _column(cell: Cell) -> bytes:
    return str(cell).encode()
