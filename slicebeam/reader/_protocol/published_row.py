"""The row that says which run is published under a name. Its timestamp is the newest that Readers may see."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel

from slicebeam._columns.types import ValueType, has_lists_or_json
from slicebeam._output.stored_layout import StoredLayout
from slicebeam._storage.versioned import read_versioned
from slicebeam.bigtable._layout.row_layout import RowLayout
from slicebeam.bigtable._table.interface import Mutations
from slicebeam.bigtable._table.reading import Cells, Selection, TableReader, binary_column, column_name
from slicebeam.errors import DataError
from slicebeam.reader._protocol import FAMILY

# Version 2 is only for lists and JSON.
FORMAT_VERSION = 2
# The run's id has a cell of its own, because Readers look at it after every read, and the entries may be long.
_RUN, _JOB = b"run", b"job"
_REMEDY = "Run `slicebeam repair` for the job that publishes it."


class Switch(NamedTuple):
    run_id: str
    timestamp_ms: int


class _Job(BaseModel):
    format_version: int
    rows: list[StoredLayout]


def row_key(name: str) -> bytes:
    return f"{FAMILY}#{name}".encode()


def switching(
    name: str, switch: Switch, layouts: Sequence[RowLayout], types: Mapping[str, ValueType]
) -> Mutations:
    version = 2 if has_lists_or_json(types[name] for layout in layouts for name in layout.cell_outputs) else 1
    job = {"format_version": version, "rows": [layout.describe(types) for layout in layouts]}
    cells = {_RUN: switch.run_id.encode(), _JOB: json.dumps(job, separators=(",", ":")).encode()}
    columns = [(FAMILY, qualifier, binary_column([value])) for qualifier, value in cells.items()]
    return Mutations(binary_column([row_key(name)]), columns, switch.timestamp_ms)


def retiring(name: str, timestamp_ms: int) -> Mutations:
    """Deletes the row, unless it has been switched after this time."""
    written = switching(name, Switch("", timestamp_ms), (), {})
    return written.deleting(written.nulls_delete)


def read_switch(reader: TableReader, name: str) -> Switch | None:
    return _switch(_read(reader, name, [_RUN]))


def read_entries(reader: TableReader, url: str, name: str) -> tuple[Switch, list[dict[str, Any]]] | None:
    """With the run's entries, as its manifest has them."""
    cells = _read(reader, name, [_JOB, _RUN])
    if (switch := _switch(cells)) is None:
        return None
    place, job = f"{url}, row {row_key(name).decode()}", cells.of_columns([column_name(FAMILY, _JOB)])
    if not len(job):
        raise DataError(f"{place}: the cell {FAMILY}:job is missing.\n{_REMEDY}")
    stored = read_versioned(place, _Job, FORMAT_VERSION, _REMEDY, job.values[0].as_py())
    return switch, stored.model_dump()["rows"]


def _read(reader: TableReader, name: str, qualifiers: Sequence[bytes]) -> Cells:
    selection = Selection([column_name(FAMILY, qualifier) for qualifier in qualifiers])
    return Cells.concat(reader.read(binary_column([row_key(name)]), selection))


def _switch(cells: Cells) -> Switch | None:
    run = cells.of_columns([column_name(FAMILY, _RUN)])
    if not len(run):
        return None
    return Switch(run.values[0].as_py().decode(errors="replace"), int(run.timestamps_us[0]) // 1000)
