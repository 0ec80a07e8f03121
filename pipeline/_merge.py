"""The step between reading and writing: all input is good, so the checkpoint is made and the table prepared."""

from dataclasses import replace

from slicebeam.bigtable._open import open_table, prepare_table
from slicebeam.checkpoint._concat import concat_chunks
from slicebeam.pipeline import _progress
from slicebeam.pipeline._run import Plan, Run


def merge(plan: Plan, run: Run) -> Run:
    for query, minimum in enumerate(plan.minimums):
        minimum.check(run.chunks(query))
    _progress.start(plan, "Merging")
    tensors = concat_chunks(plan.folder.checkpoint, plan.types, run.chunks())
    if plan.table is not None and plan.rows and plan.create_table:
        with open_table(plan.table, plan.settings) as table:
            prepare_table(table, plan.families, create=True)
    return replace(run, tensors=tensors)
