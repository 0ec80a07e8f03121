"""`slicebeam export`."""

import time
from argparse import Namespace

from slicebeam._text import plural
from slicebeam.pipeline._commands import Report
from slicebeam.pipeline._job_file import load_job
from slicebeam.pipeline._manifest import Manifest
from slicebeam.pipeline._terminal import facts, progress, short_path

_SHOWN_TENSORS = 6


def run(arguments: Namespace) -> Report:
    started = time.monotonic()
    job = load_job(arguments.job, dict(arguments.set))
    with progress() as watcher:
        # After the job is read, so that a mistake in it is reported without waiting for Beam.
        from slicebeam.pipeline._export import run_export
        from slicebeam.pipeline._runner import Runner

        runner = Runner(arguments.beam_args, arguments.own_flags)
        manifest = run_export(
            job, runner, watcher, create_table=arguments.create_table, as_of=arguments.as_of
        )
    headline = f"Exported {plural(manifest['rows_written'], 'row')} in {time.monotonic() - started:.1f} s."
    return Report(manifest, facts(headline, _summary(manifest)))


def _summary(manifest: Manifest) -> dict[str, str | None]:
    from slicebeam.bigtable._times import format_ms

    def counted(**nouns: str) -> str:
        return " and ".join(plural(manifest[field], noun) for field, noun in nouns.items() if manifest[field])

    rejected = counted(rows_rejected="row", records_rejected="record")
    tensors = [f"{name} {tensor['type']}{tensor['shape']}" for name, tensor in manifest["tensors"].items()]
    if len(tensors) > _SHOWN_TENSORS:
        tensors[_SHOWN_TENSORS - 1 :] = [f"and {len(tensors) - _SHOWN_TENSORS + 1:,} more"]
    table = manifest["table"]
    return {
        "run": manifest["run_id"],
        "timestamp": format_ms(manifest["timestamp_ms"]),
        "superseded": counted(rows_superseded="row") or None,
        "deleted": counted(rows_deleted="row", cells_deleted="cell") or None,
        "rejected": f"{rejected}, in {short_path(manifest['rejected'])}" if rejected else None,
        "tensors": "\n".join(tensors) or "none",
        "checkpoint": short_path(manifest["checkpoint"]),
        "table": "sqlite:" + short_path(table.removeprefix("sqlite:"))
        if (table or "").startswith("sqlite:")
        else table,
    }
