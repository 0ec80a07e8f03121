"""`manifest.json`: what a run exported, and what a reader of its checkpoint or its rows needs."""

import json
from typing import Any

from slicebeam import _files
from slicebeam.pipeline._run import Plan, Run, RunFolder

FORMAT_VERSION = 1

Manifest = dict[str, Any]


def build_manifest(plan: Plan, run: Run) -> Manifest:
    types = plan.types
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
        "rows_read": sum(file.rows_read for file in run.shard_files),
        # With no table, a row is written once it is in the checkpoint.
        "rows_written": run.written.rows if plan.table else sum(chunk.rows for chunk in run.chunks()),
        "rows_rejected": 0,
        "rows_superseded": 0,
        "rows_deleted": 0,
        "cells_deleted": run.written.cells_deleted,
        "records_rejected": 0,
    }


def write_manifest(folder: RunFolder, manifest: Manifest) -> None:
    _files.write_bytes(folder.manifest, json.dumps(manifest, indent=2).encode() + b"\n")


def read_manifest(folder: RunFolder) -> Manifest:
    return json.loads(_files.read_bytes(folder.manifest))
