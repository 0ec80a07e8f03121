"""`slicebeam export`."""

import time
from argparse import Namespace
from collections import Counter
from typing import TYPE_CHECKING

from slicebeam._base.text import listed, plural
from slicebeam.pipeline._cli.commands import Answer
from slicebeam.pipeline._cli.progress_display import progress
from slicebeam.pipeline._cli.terminal import (
    at_most,
    facts,
    short_path,
    short_table,
    shown_difference,
    shown_groups,
)
from slicebeam.pipeline._config.job_file import load_job
from slicebeam.pipeline._runners.runner import Runner

if TYPE_CHECKING:
    from slicebeam._output.manifest import Manifest

_SHOWN_TENSORS, _SHOWN_CHECKS = 6, 6


def run(arguments: Namespace) -> Answer:
    started = time.monotonic()
    job = load_job(arguments.job, dict(arguments.set))
    with progress() as watcher:
        # After the job is read, so that a mistake in it is reported at once.
        from slicebeam.pipeline._config.options import RunOptions
        from slicebeam.pipeline._export import run_export

        runner = Runner(arguments.beam_args, arguments.own_flags, waits=not arguments.no_wait)
        manifest = run_export(job, RunOptions.of(vars(arguments)), runner, watcher)
    if manifest["status"] == "nothing_new":
        return Answer(manifest, facts("Nothing new to export.", _inputs(manifest)))
    if manifest["status"] == "launched":
        launched = {
            "run": manifest["run_id"],
            "finishing": manifest["finished_run"] and f"run {manifest['finished_run']}, which is pending",
            "job": manifest.get("job_id"),
            "link": manifest.get("job_url"),
            "warning": "\n".join(manifest["warnings"]) or None,
        }
        return Answer(manifest, facts("Launched. `slicebeam status` shows how it ends.", launched))
    exported = plural(manifest["rows_written"], "row")
    if manifest["rows_removed"] is not None:
        rows = manifest["rows_read"] - manifest["rows_filtered"] - manifest["rows_rejected"]
        exported = "a snapshot of " + (
            plural(rows, "row") if manifest["groups"] is None else plural(manifest["groups"], "group")
        )
    headline = f"Exported {exported} in {time.monotonic() - started:.1f} s."
    return Answer(manifest, facts(headline, _summary(manifest) | _inputs(manifest)))


def _inputs(manifest: "Manifest") -> dict[str, str | None]:
    changed, waiting = [short_path(path) for path in manifest["files_changed"]], manifest["files_waiting"]
    return {
        "finished": manifest["finished_run"] and f"run {manifest['finished_run']}, which was pending",
        "read again": f"{listed(changed)}, changed since their export" if changed else None,
        "not ready": plural(waiting, "file") if waiting else None,
    }


def _summary(manifest: "Manifest") -> dict[str, str | None]:
    from slicebeam.bigtable._layout.event_time import format_ms

    def counted(**nouns: str) -> str:
        return " and ".join(plural(manifest[field], noun) for field, noun in nouns.items() if manifest[field])

    rejected = counted(rows_rejected="row", records_rejected="record")
    tensors = [f"{name} {tensor['type']}{tensor['shape']}" for name, tensor in manifest["tensors"].items()]
    emptied = counted(cells_deleted="cell")
    why = "nulls and evictions" if manifest["sparse"] and manifest["sparse"]["evicted"] else "nulls"
    is_snapshot = manifest["rows_removed"] is not None  # Its deletes are told by its difference.
    statuses = Counter(one["status"] for one in manifest["checks"])
    accepted = [
        f"{one['name']}: found {one['found']}; the limit is {one['limit']}"
        for one in manifest["checks"]
        if one["status"] == "accepted"
    ]
    return {
        "run": manifest["run_id"],
        "timestamp": format_ms(manifest["timestamp_ms"]),
        "groups": shown_groups(manifest),
        "rows": shown_difference(manifest),
        "filtered": counted(rows_filtered="row") or None,
        "checks": ", ".join(f"{count:,} {status}" for status, count in sorted(statuses.items())) or None,
        "accepted": "\n".join(at_most(accepted, _SHOWN_CHECKS)) or None,
        "superseded": counted(rows_superseded="row") or None,
        "deleted": None if is_snapshot else counted(rows_deleted="row") or None,
        "left empty": f"{emptied}, for {why}; any older value is gone"
        if emptied and not is_snapshot
        else None,
        "rejected": f"{rejected}, in {short_path(manifest['rejected'])}" if rejected else None,
        "sparse": manifest["sparse"]
        and "{changed:,} changed, {evicted:,} evicted; a {mode} save".format(**manifest["sparse"]),
        "tensors": "\n".join(at_most(tensors, _SHOWN_TENSORS)) or "none",
        "checkpoint": short_path(manifest["checkpoint"]),
        "table": short_table(manifest["table"]),
        "published as": manifest["publish"],
    }
