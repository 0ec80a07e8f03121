"""Stores a ChangeSet. A run's own is `index.json`, which says where each change's rows lie in the checkpoint."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from slicebeam._base.csv_options import Count
from slicebeam._base.job_keys import TypeName
from slicebeam._columns.types import ValueType, has_lists_or_json
from slicebeam._output.changes import (
    ERASED,
    RAW_KEYS,
    SUPERSEDED,
    UNCHANGED,
    CellSet,
    Change,
    ChangeSet,
    Operation,
    RowEncoder,
)
from slicebeam._output.folder import RunFolder
from slicebeam._output.stored_layout import StoredLayout, has_feast
from slicebeam._storage import filesystem
from slicebeam._storage.versioned import Natural, TimeMs, read_versioned
from slicebeam.bigtable._table.address import parse_table_url, with_path
from slicebeam.checkpoint._chunks import list_pieces
from slicebeam.checkpoint._chunks.shard_file import Chunk, Piece
from slicebeam.errors import JobError

# Version 2 is only for a snapshot's unchanged rows and raw changes, 3 only for lists and JSON, and 4 only for Feast.
FORMAT_VERSION = 4

_DataFileSuffix = Annotated[str, Field(pattern=r"^\.data-\d{5}-of-\d{5}$")]
# The fields of a Piece, of which a V1 checkpoint needs only the first four.
_StoredPiece = (
    tuple[Natural, Natural, Natural, Natural]
    | tuple[
        Natural,
        Natural,
        Natural,
        Natural,
        _DataFileSuffix | Literal[""],
        tuple[Natural, Natural, Natural] | None,
    ]
)


class _StoredPart(BaseModel):
    entry: Natural
    pieces: dict[str, _StoredPiece]
    marks: dict[str, _StoredPiece] | None
    superseded: Natural
    evicts: bool
    # Only in a scratch file: where the pieces lie, if not in the checkpoint.
    file: str | None = None
    unchanged: Natural = 0


class _StoredRawPart(BaseModel):
    removes: bool
    cells: Annotated[CellSet, Field(min_length=1)]
    # Counted from the run's folder, if it lies there.
    file: str
    pieces: dict[str, _StoredPiece]
    is_unchanged: bool

    @model_validator(mode="after")
    def _check_pieces(self) -> Self:
        needed = {RAW_KEYS, *(() if self.removes else map(str, range(len(self.cells))))}
        if not needed <= self.pieces.keys() or len({piece[3] for piece in self.pieces.values()}) != 1:
            raise ValueError("the pieces do not fit the cells")
        return self


class _Index(BaseModel):
    table: str | None
    timestamp_ms: TimeMs
    types: dict[str, tuple[TypeName, Count | None] | tuple[TypeName, None, Literal[True]]]
    rows: list[StoredLayout]
    parts: list[_StoredPart]
    raw_parts: list[_StoredRawPart] = []

    @cached_property
    def encoder(self) -> RowEncoder:
        types = {name: ValueType(*kind) for name, kind in self.types.items()}
        return RowEncoder(types, tuple(entry.layout(types) for entry in self.rows), self.timestamp_ms)

    @model_validator(mode="after")
    def _check_that_it_fits_together(self) -> Self:
        layouts = self.encoder.layouts
        if layouts or self.raw_parts:
            try:
                parse_table_url(self.table or "")
            except JobError as error:
                raise ValueError("table: this is not a table's URL") from error
        for number, part in enumerate(self.parts):
            if part.entry >= len(layouts) or not self._is_whole(part, layouts[part.entry].outputs):
                raise ValueError(f"parts.{number} does not fit its entry of rows")
        return self

    def _is_whole(self, part: _StoredPart, outputs: Sequence[str]) -> bool:
        """Whether the part has all the pieces that its rows are made of, with one number of rows."""
        if part.evicts:
            has_outputs = len(part.pieces) == 1 and part.pieces.keys() <= self.types.keys()
        else:
            needed = list_pieces.piece_types({name: self.encoder.types[name] for name in outputs})
            has_outputs = part.pieces.keys() >= needed.keys()
        pieces = (*part.pieces.items(), *(part.marks or {}).items())
        rows = {piece[3] for name, piece in pieces if list_pieces.holds_rows(name)}
        if part.marks:
            counts = {SUPERSEDED: part.superseded, UNCHANGED: part.unchanged}
            has_marks = {name for name in counts if counts[name]} <= part.marks.keys() <= {*counts, ERASED}
        else:
            has_marks = not part.superseded and part.unchanged in {0, *rows}
        return has_outputs and has_marks and len(rows) == 1 and part.superseded + part.unchanged <= min(rows)


@dataclass(frozen=True)
class StoredChanges:
    """The path of a ChangeSet, and the totals that steps need without reading it."""

    folder: RunFolder
    path: str
    table: str | None
    rows: int
    bytes: int
    # Whether any row or cell is deleted.
    deletes: bool

    @classmethod
    def of(cls, folder: RunFolder, path: str, content: ChangeSet) -> "StoredChanges":
        changes = content.changes
        size = sum(piece.size for change in changes for piece in change.chunk.pieces.values())
        rows = sum(change.rows for change in changes)
        deletes = any(
            content.encoder.deletes(change) for change in changes if not change.unchanged or change.rows
        )
        return cls(folder, path, content.table, rows, size, deletes)

    def read(self) -> ChangeSet:
        return read_changes(self.folder, self.path)


def write_changes(folder: RunFolder, path: str, content: ChangeSet) -> StoredChanges:
    encoder, raw = content.encoder, [change for change in content.changes if change.raw_cells]
    version = 2 if raw or any(change.unchanged for change in content.changes) else 1
    version = 3 if has_lists_or_json(encoder.types.values()) else version
    index = {
        "format_version": 4 if has_feast(encoder.layouts) else version,
        "table": portable_table(content.table, folder.output),
        "timestamp_ms": encoder.timestamp_ms,
        "types": {
            name: [kind.name, kind.width, *[True] * kind.is_list] for name, kind in encoder.types.items()
        },
        "rows": [layout.describe(encoder.types) for layout in encoder.layouts],
        "parts": [_described(change, folder) for change in content.changes if not change.raw_cells],
        **({"raw_parts": [_described_raw(change, folder) for change in raw]} if raw else {}),
    }
    filesystem.write_bytes(path, json.dumps(index, separators=(",", ":")).encode(), path == folder.index)
    return StoredChanges.of(folder, path, content)


def read_changes(
    folder: RunFolder, path: str | None = None, remedy: str = "Restore it from a backup, or export again."
) -> ChangeSet:
    """By default, the run's own."""
    index = read_versioned(path or folder.index, _Index, FORMAT_VERSION, remedy)
    changes = tuple(_change(part, folder, index.encoder) for part in index.parts)
    changes += tuple(_raw_change(part, folder) for part in index.raw_parts)
    return ChangeSet(resolved_table(index.table, folder.output), index.encoder, changes)


def portable_table(url: str | None, output: str) -> str | None:
    """The URL with a SQLite path counted from the output folder, so that the two can move together."""
    if url is None or filesystem.is_remote(output):
        return url
    return with_path(url, lambda path: os.path.relpath(path, output))


def resolved_table(url: str | None, output: str) -> str | None:
    if url is None or filesystem.is_remote(output):
        return url
    return with_path(url, lambda path: filesystem.resolve(path, output))


def _described(change: Change, folder: RunFolder) -> dict[str, Any]:
    chunk = change.chunk
    return {
        "entry": change.entry,
        "pieces": {name: piece if piece.suffix else piece[:4] for name, piece in chunk.pieces.items()},
        "marks": change.marks and change.marks.pieces,
        "superseded": change.superseded,
        "evicts": change.operation is Operation.DELETE_CELLS,
        **({} if chunk.path == folder.checkpoint else {"file": chunk.path}),
        **({"unchanged": change.unchanged} if change.unchanged else {}),
    }


def _described_raw(change: Change, folder: RunFolder) -> dict[str, Any]:
    return {
        "removes": change.operation is Operation.REMOVE,
        "cells": change.raw_cells,
        "file": change.chunk.path.removeprefix(folder.path + "/"),
        "pieces": {name: piece[:4] for name, piece in change.chunk.pieces.items()},
        "is_unchanged": not change.rows,
    }


def _change(part: _StoredPart, folder: RunFolder, encoder: RowEncoder) -> Change:
    writes = Operation.DELETE_ROWS if encoder.layouts[part.entry].deletes else Operation.WRITE
    return Change(
        Operation.DELETE_CELLS if part.evicts else writes,
        part.entry,
        _chunk(part.file or folder.checkpoint, part.pieces),
        _chunk(folder.marks, part.marks) if part.marks else None,
        part.superseded,
        part.unchanged,
    )


def _raw_change(part: _StoredRawPart, folder: RunFolder) -> Change:
    chunk = _chunk(filesystem.resolve(part.file, folder.path), part.pieces)
    operation = Operation.REMOVE if part.removes else Operation.WRITE
    return Change(operation, -1, chunk, unchanged=chunk.rows * part.is_unchanged, raw_cells=part.cells)


def _chunk(path: str, pieces: Mapping[str, _StoredPiece]) -> Chunk:
    return Chunk(path, {name: Piece(*piece) for name, piece in pieces.items()})
