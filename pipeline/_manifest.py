"""`manifest.json`: what a run exported, and what a reader of its checkpoint or its rows needs."""

import json
from typing import Any

from slicebeam import _files
from slicebeam.pipeline._run import Plan, Run, RunFolder
from slicebeam.pipeline._versioned import read_versioned

FORMAT_VERSION = 1

Manifest = dict[str, Any]


def build_manifest(plan: Plan, run: Run) -> Manifest:
    types, rejects = plan.types, [file.rejects for file in run.shard_files]
    rows_kept, rows_rejected = sum(file.rows for file in run.shard_files), sum(one.rows for one in rejects)
    return {
        "format_version": FORMAT_VERSION,
        "run_id": plan.folder.run_id,
        "status": "committed",
        "timestamp_ms": plan.timestamp_ms,
        "output": plan.folder.output,
        "checkpoint": plan.folder.checkpoint,
        "table": plan.table,
        "tensors": {
            name: {
                "type": types[name].name if name in types else "bool",
                "dtype": info.dtype,
                "shape": list(info.shape),
            }
            for name, info in run.tensors.items()
        },
        "rows": [rows.layout.describe(types) for rows in plan.rows],
        "rows_read": rows_kept + rows_rejected,
        # With no table, a row is written once it is in the checkpoint.
        "rows_written": run.written.rows if plan.table else rows_kept,
        "rows_rejected": rows_rejected,
        "rows_superseded": sum(part.superseded for part in run.parts),
        "rows_deleted": run.deleted.rows,
        "cells_deleted": run.written.cells_deleted,
        "records_rejected": sum(one.records for one in rejects),
        "rejected": plan.folder.rejected if any(one.path for one in rejects) else None,
        "rows_retried": run.written.retried + run.deleted.retried,
        "throttled_s": round(run.written.throttled_s + run.deleted.throttled_s, 3),
        "warnings": list(run.warnings),
    }


def write_manifest(folder: RunFolder, manifest: Manifest) -> None:
    _files.write_bytes(folder.manifest, json.dumps(manifest, indent=2).encode() + b"\n")


def read_manifest(folder: RunFolder) -> Manifest:
    with read_versioned(folder.manifest, FORMAT_VERSION, "Restore it from a backup.") as manifest:
        return manifest
