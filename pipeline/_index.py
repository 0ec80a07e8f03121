"""`index.json`: where each part's values lie inside the run's checkpoint, which cannot be sought by row."""

import json
from collections.abc import Sequence
from typing import Any

from slicebeam import _files
from slicebeam._columns import ValueType
from slicebeam._versioned import read_versioned
from slicebeam.bigtable._build_layout import described_layout
from slicebeam.checkpoint._chunks import Chunk, Piece
from slicebeam.pipeline._folder import RunFolder
from slicebeam.pipeline._load import Load, Part

FORMAT_VERSION = 1


def write_index(folder: RunFolder, table: str | None, load: Load, parts: Sequence[Part]) -> None:
    """The parts' chunks must lie in the checkpoint. No absolute path is stored, so the output folder can be moved."""
    index = {
        "format_version": FORMAT_VERSION,
        "table": table,
        "timestamp_ms": load.timestamp_ms,
        "types": {name: [kind.name, kind.width] for name, kind in load.types.items()},
        "rows": [layout.describe(load.types) for layout in load.layouts],
        "parts": [
            {
                "entry": part.entry,
                "pieces": {
                    name: piece if piece.suffix else piece[:4] for name, piece in part.chunk.pieces.items()
                },
                "marks": part.marks and part.marks.pieces,
                "superseded": part.superseded,
                "evicts": part.evicts,
            }
            for part in parts
        ],
    }
    _files.write_bytes(folder.index, json.dumps(index, separators=(",", ":")).encode())


def read_index(folder: RunFolder) -> tuple[str | None, Load, list[Part]]:
    def chunk(path: str, pieces: dict[str, list[Any]]) -> Chunk:
        return Chunk(path, {name: Piece(*piece) for name, piece in pieces.items()})

    with read_versioned(folder.index, FORMAT_VERSION, "Restore it from a backup, or export again.") as index:
        types = {name: ValueType(*kind) for name, kind in index["types"].items()}
        load = Load(types, tuple(map(described_layout, index["rows"])), index["timestamp_ms"])
        return (
            index["table"],
            load,
            [
                Part(
                    part["entry"],
                    chunk(folder.checkpoint, part["pieces"]),
                    part["marks"] and chunk(folder.marks, part["marks"]),
                    part["superseded"],
                    part["evicts"],
                )
                for part in index["parts"]
            ],
        )
