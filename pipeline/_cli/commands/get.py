"""`slicebeam get`."""

import os
import re
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from rich.console import RenderableType
from rich.text import Text

from slicebeam._base.shown_values import to_json
from slicebeam._base.text import listed, quote, suggest
from slicebeam._columns import arrays
from slicebeam._columns.types import NUMPY_TYPES, ValueType
from slicebeam._output.changes import RowEncoder
from slicebeam._output.state import read_state
from slicebeam.bigtable._client.opening import open_reader
from slicebeam.bigtable._layout.event_time import format_ms
from slicebeam.bigtable._layout.row_layout import RowLayout
from slicebeam.bigtable._table.limits import KEY_BYTES
from slicebeam.bigtable._table.reading import Cells, Selection, binary_column
from slicebeam.errors import JobError
from slicebeam.pipeline._cli.commands import Answer, only_reading
from slicebeam.pipeline._cli.terminal import grid, shown_json, shown_key, stacked
from slicebeam.pipeline._config.job_file import load_job
from slicebeam.pipeline._config.places import table_settings
from slicebeam.pipeline._latest import latest_run
from slicebeam.pipeline._planning.publish import publication_on
from slicebeam.reader._decoding.cell_history import CellHistory, decoded
from slicebeam.reader._following.table import TableFollower

_NO_SUCH_ROW = 1


def run(arguments: Namespace) -> Answer:
    job = load_job(arguments.job, dict(arguments.set))
    latest = latest_run(job)
    url, folder, encoder = latest.table, latest.folder, latest.changes.encoder
    state, view = read_state(folder.output), None
    history = CellHistory(folder.output, state)
    if publication := publication_on(folder.output, state, url):  # It then shows what Readers see.
        with only_reading(), open_reader(url, table_settings(job)) as reader:
            view = TableFollower(url, publication.name).latest(None, lambda _: reader)
        encoder = RowEncoder(view.types, tuple(view.layouts), encoder.timestamp_ms)
    fields = [_split_again(f"{name}={text}", encoder.layouts) for name, text in arguments.fields]
    layouts = _choose(encoder.layouts, [name for name, _ in fields])
    columns = {name: _parse(name, text, encoder.types[name]) for name, text in fields}
    by_key: dict[bytes, list[RowLayout]] = {}
    for layout in layouts:
        key = layout.keys(columns)[0].as_py()
        if not 0 < len(key) <= KEY_BYTES:
            raise JobError(f"the row key has {len(key):,} bytes, which no row can have.\nCheck the values.")
        by_key.setdefault(key, []).append(layout)
    rows = []
    with only_reading(), open_reader(url, table_settings(job)) as reader:
        for key, own in by_key.items():
            selection = Selection(last_ms=view.timestamp_ms if view else None)
            cells = Cells.concat(reader.read(binary_column([key]), selection))
            cells = view.visible(cells) if view else cells
            rows.append(
                to_json({"key": key, "found": bool(cells), "cells": _describe(cells, own, encoder, history)})
            )
    found = any(row["found"] for row in rows)
    return Answer(
        {"status": "found" if found else "not_found", "table": url, "rows": rows},
        stacked(*(part for row in rows for part in _shown(row))),
        0 if found else _NO_SUCH_ROW,
    )


def _split_again(assignment: str, layouts: Sequence[RowLayout]) -> tuple[str, str]:
    """A field's name may itself hold "=", which the command line cannot know."""
    names = [name for one in layouts for name in one.key.fields if assignment.startswith(f"{name}=")]
    name = max(names, key=len, default=assignment.partition("=")[0])
    return name, assignment[len(name) + 1 :]


def _choose(layouts: Sequence[RowLayout], given: list[str]) -> list[RowLayout]:
    known = dict.fromkeys(name for layout in layouts for name in layout.key.fields)
    for name in given:
        if name not in known:
            raise JobError(f"no row key has the field {quote(name)}.\n{suggest(name, known)}")
        if given.count(name) > 1:
            raise JobError(f"the field {quote(name)} is given twice.\nGive one value for each field.")
    chosen = [layout for layout in layouts if set(layout.key.fields) <= set(given)]
    if unused := set(given).difference(*(layout.key.fields for layout in chosen)):
        key = next(layout.key for layout in layouts if unused.intersection(layout.key.fields))
        lacking = [name for name in key.fields if name not in given]
        raise JobError(f"the key {quote(key.text)} also needs {listed(lacking)}.\nAdd {lacking[0]}=VALUE.")
    return chosen


def _parse(name: str, text: str, kind: ValueType) -> pa.Array:
    value = os.fsencode(text)
    if kind.name == "bytes":
        value = re.sub(rb"\\x([0-9a-fA-F]{2})", lambda escape: bytes([int(escape[1], 16)]), value)
    if kind.is_text:
        return binary_column([value]).view(kind.arrow)
    if kind.name == "bool":
        if text.lower() not in ("true", "false"):
            raise JobError(f"the field {quote(name)} is bool, and {quote(text)} is not.\nGive true or false.")
        return arrays.from_numpy(np.array([text.lower() == "true"]))
    limits = np.iinfo(NUMPY_TYPES[kind.name])
    try:
        number = int(text, 16 if "x" in text.lower() else 10)
    except ValueError:
        number = None
    if number is None or not limits.min <= number <= limits.max:
        raise JobError(
            f"the field {quote(name)} is {kind}, and {quote(text)} is not.\n"
            f"Give a whole number from {limits.min} to {limits.max}."
        )
    return arrays.from_numpy(np.array([number], limits.dtype))


def _describe(
    cells: Cells, layouts: Sequence[RowLayout], encoder: RowEncoder, history: CellHistory
) -> list[dict[str, Any]]:
    """The job's cells in its order, absent ones too; then any others, undecoded."""
    versions = zip(cells.values.to_pylist(), (cells.timestamps_us // 1000).tolist(), strict=True)
    stored = dict(zip(cells.columns.to_pylist(), versions, strict=True))
    described: list[dict[str, Any]] = []
    for layout in layouts if stored else ():
        for cell in layout.cells:
            raw, time = stored.pop(str(cell).encode(), (None, 0))
            if raw is None:
                described.append(
                    _cell(str(cell), cell.output, str(layout.format_of(cell, encoder.types).type), None, None)
                )
                continue
            format = history.format_at(time, layout, cell, encoder.types)
            kind = str(format.type) if format else None
            described.append(_cell(str(cell), cell.output, kind, decoded(raw, format), time))
    return described + [
        _cell(name, None, None, *stored[name]) for name in sorted(stored) if stored[name][0] is not None
    ]


def _cell(
    name: str | bytes, output: str | None, kind: str | None, value: Any, time: int | None
) -> dict[str, Any]:
    return {"cell": name, "output": output, "type": kind, "value": value, "timestamp_ms": time}


def _shown(row: dict[str, Any]) -> list[RenderableType]:
    if not row["found"]:
        return [Text(f"The table has no row {shown_key(row['key'])}")]
    lines = [
        [
            shown_key(cell["cell"]),
            cell["type"] or "",
            shown_json(cell["value"]),
            "" if cell["timestamp_ms"] is None else format_ms(cell["timestamp_ms"]),
        ]
        for cell in row["cells"]
    ]
    return [
        Text.assemble((shown_key(row["key"]), "bold")),
        grid(["cell", "type", "value", "timestamp"], lines),
    ]
