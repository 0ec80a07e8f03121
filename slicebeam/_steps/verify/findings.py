"""One difference between a table and its checkpoint, as `verify --json` lists it."""

from typing import Any

import numpy as np

from slicebeam._base.shown_values import to_json
from slicebeam._output.changes import Change, RowEncoder
from slicebeam.bigtable._client.compare import Finding
from slicebeam.bigtable._table.interface import Mutations
from slicebeam.bigtable._table.reading import column_name
from slicebeam.reader._decoding.cell_history import CellHistory, decoded

# Listed values cross a shuffle, so a longer one is cut to this many bytes, characters or numbers.
_LISTED_LENGTH = 1024


def describe(
    history: CellHistory, encoder: RowEncoder, change: Change, wanted: Mutations, finding: Finding, index: int
) -> dict[str, Any]:
    """Of the finding's row with this index. The cells of a raw change have no type, and are shown as bytes."""
    row = int(finding.rows[index])
    described: dict[str, Any] = {"key": wanted.keys[row].as_py()}
    if finding.found is None or finding.lines is None:
        return to_json(described)
    found, line = finding.found, int(finding.lines[index])
    value = None if line < 0 else found.values[line].as_py()
    found_ms = None if line < 0 else int(found.timestamps_us[line]) // 1000
    time_ms = int(np.broadcast_to(wanted.timestamps_ms, len(wanted.keys))[row])
    if finding.cell is None:  # The run deleted the row.
        name, expected = found.columns[line].as_py(), None
    else:
        family, qualifier, values = wanted.cells[finding.cell]
        name, expected = column_name(family, qualifier), values[row].as_py()
        own = other = None
        if not change.raw_cells:
            layout = encoder.layouts[change.entry]
            cell = layout.cells[finding.cell]
            own = other = layout.format_of(cell, encoder.types)
            if found_ms is not None and found_ms != time_ms:
                other = history.format_at(found_ms, layout, cell, encoder.types)
        expected = None if expected is None else decoded(expected, own)
        value = None if value is None else decoded(value, other)
    described |= {
        "cell": name,
        "expected": _cut(expected),
        "timestamp_ms": time_ms,
        "found": _cut(value),
        "found_timestamp_ms": found_ms,
    }
    return to_json(described)


def _cut(value: Any) -> Any:
    if isinstance(value, dict):
        return {"hex": value["hex"][: 2 * _LISTED_LENGTH]}
    return value[:_LISTED_LENGTH] if isinstance(value, str | bytes | list) else value
