"""The step between reading and writing: all input is good, so the checkpoint is made and the table prepared."""

from dataclasses import replace

from slicebeam.bigtable._open import open_table, prepare_table
from slicebeam.bigtable._table import Family
from slicebeam.checkpoint._concat import concat_chunks, relocate
from slicebeam.pipeline import _progress, _rejects, _survey
from slicebeam.pipeline._index import write_index
from slicebeam.pipeline._run import Plan, Run


def merge(plan: Plan, run: Run) -> Run:
    _progress.start(plan, "Merging")
    folder, surveys = plan.folder, [file.survey for file in run.shard_files]
    tensors = concat_chunks(folder.checkpoint, plan.types, run.chunks())
    merged = [
        chunk for rows in plan.rows for chunk in relocate(run.chunks(rows.query), tensors, folder.checkpoint)
    ]
    write_index(
        folder, plan.load, [replace(part, chunk=chunk) for part, chunk in zip(run.parts, merged, strict=True)]
    )
    _rejects.publish([file.rejects for file in run.shard_files], folder.rejected)
    families: dict[str, Family] = {}
    if plan.table is not None and plan.rows:
        with open_table(plan.table, plan.settings) as table:
            families = prepare_table(table, plan.families, plan.create_table, _survey.split_keys(surveys))
    warnings = tuple(_survey.time_warnings(plan.load.layouts, surveys, plan.timestamp_ms, families))
    for warning in warnings:
        _progress.warn(warning)
    return replace(run, tensors=tensors, warnings=warnings)
