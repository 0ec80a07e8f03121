"""`manifest.json`: what a run exported, and what a reader of its checkpoint or its rows needs."""

import json
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, FiniteFloat

from slicebeam._base.job_keys import TypeName
from slicebeam._columns.types import ValueType, has_lists_or_json
from slicebeam._output.folder import RunFolder
from slicebeam._output.state import RunId, State
from slicebeam._output.stored_layout import StoredLayout, has_feast
from slicebeam._storage import filesystem
from slicebeam._storage.versioned import Natural, TimeMs, read_versioned
from slicebeam.bigtable._layout.row_layout import RowLayout
from slicebeam.errors import DataError

# Version 2 is only for lists and JSON, and version 3 only for Feast.
FORMAT_VERSION = 3

Manifest = dict[str, Any]
# Null unless the job is a snapshot.
SNAPSHOT_COUNTS = (
    "rows_added",
    "rows_changed",
    "rows_refreshed",
    "rows_unchanged",
    "rows_removed",
    "rows_carried",
)


class _Tensor(BaseModel):
    type: TypeName
    dtype: str
    shape: list[Natural]


class _SparseStep(BaseModel):
    name: str
    mode: Literal["base", "delta"]
    changed: Natural
    evicted: Natural
    save: str | None = None


class _Stats(BaseModel):
    nulls: Natural
    nans: Natural
    infinities: Natural
    min: int | FiniteFloat | None
    max: int | FiniteFloat | None


class _Check(BaseModel):
    name: str
    status: Literal["passed", "accepted", "skipped"]
    limit: str
    found: str


class StoredManifest(BaseModel):
    """docs/formats.md says what each field means."""

    # Users' own notes are passed on.
    model_config = ConfigDict(extra="allow")

    format_version: int
    run_id: RunId
    status: Literal["pending", "committed"]
    timestamp_ms: TimeMs
    backfill: bool
    output: str
    checkpoint: str | None
    table: str | None
    tensors: dict[str, _Tensor]
    rows: list[StoredLayout]
    sparse: _SparseStep | None
    finished_run: RunId | None
    files_read: Natural
    files_changed: list[str]
    files_waiting: Natural
    rows_read: Natural
    # An older manifest lacks this.
    rows_filtered: Natural = 0
    rows_written: Natural
    rows_rejected: Natural
    rows_superseded: Natural
    rows_deleted: Natural
    cells_deleted: Natural
    records_rejected: Natural
    rejected: str | None
    rows_retried: Natural
    throttled_s: float
    warnings: list[str]
    # A stored manifest may lack any of these.
    rows_added: Natural | None = None
    rows_changed: Natural | None = None
    rows_refreshed: Natural | None = None
    rows_unchanged: Natural | None = None
    rows_removed: Natural | None = None
    rows_carried: Natural | None = None
    groups: Natural | None = None
    groups_suppressed: Natural | None = None
    publish: str | None = None
    stats: dict[str, _Stats] = {}
    checks: list[_Check] = []
    accepted: list[str] = []
    duration_s: dict[str, FiniteFloat] = {}


def blank_manifest(
    folder: RunFolder, status: str, types: Iterable[ValueType] = (), layouts: Iterable[RowLayout] = ()
) -> Manifest:
    """Every field in its order, as for a run that has read and written nothing."""
    counts = [name for name, field in StoredManifest.model_fields.items() if field.annotation is int]
    return {
        **dict.fromkeys(StoredManifest.model_fields),
        **dict.fromkeys(counts, 0),
        "format_version": 3 if has_feast(layouts) else 2 if has_lists_or_json(types) else 1,
        "run_id": folder.run_id,
        "status": status,
        "output": folder.output,
        "throttled_s": 0.0,
        "stats": {},
        "checks": [],
        "accepted": [],
        "duration_s": {},
    }


def write_manifest(path: str, manifest: Manifest) -> None:
    filesystem.write_bytes(path, json.dumps(manifest, indent=2).encode() + b"\n")


def read_manifest(folder: RunFolder, is_pending: bool = False) -> Manifest:
    return _located(_read(folder.pending_manifest if is_pending else folder.manifest), folder)


def find_manifest(output: str, state: State, run_id: str) -> Manifest | None:
    """Of a committed or pending run. None if it is gone or damaged, which must not stop the runs after it."""
    is_pending = state.pending is not None and state.pending.run.run_id == run_id
    try:
        return read_manifest(RunFolder(output, run_id), is_pending)
    except DataError:
        return None


def _read(path: str) -> Manifest:
    return read_versioned(path, StoredManifest, FORMAT_VERSION, "Restore it from a backup.").model_dump()


def _located(manifest: Manifest, folder: RunFolder) -> Manifest:
    """With the paths as they are now, since an output folder may be moved."""
    rejected = folder.rejected if manifest["rows_rejected"] or manifest["records_rejected"] else None
    sparse = manifest["sparse"] and manifest["sparse"] | {"save": folder.sparse}
    return manifest | {
        "output": folder.output,
        "checkpoint": folder.checkpoint,
        "rejected": rejected,
        "sparse": sparse,
    }
