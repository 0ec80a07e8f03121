"""The export's graph, the same on every runner. Only descriptors cross a shuffle; data stays in files."""

from functools import partial

import apache_beam as beam

from slicebeam.errors import Error
from slicebeam.pipeline._append import AppendShards, SplitShards
from slicebeam.pipeline._check import CheckRows
from slicebeam.pipeline._commit import commit
from slicebeam.pipeline._merge import merge
from slicebeam.pipeline._run import Plan, Run
from slicebeam.pipeline._write import DeleteRows, WriteRows
from slicebeam.transforms._stage import Stage, Step, save_error


def build_export(pipeline: beam.Pipeline, plan: Plan, run: Run) -> None:
    _ = (
        pipeline
        | "Start" >> beam.Create([run], reshuffle=False)
        | "Split" >> Stage(SplitShards(plan))
        | "Append" >> Stage(AppendShards(plan))
        | "Check" >> Stage(CheckRows(plan))
        | "Merge" >> Step(partial(merge, plan))
        | "Sink" >> Stage(WriteRows(plan))
        | "Delete" >> Stage(DeleteRows(plan))
        | "Commit" >> Step(partial(commit, plan))
        | "Report" >> beam.Map(_report, plan.folder.failure)
    )


def _report(outcome: Run | Error, failure_path: str) -> None:
    """Leaves an error where the launcher finds it."""
    if isinstance(outcome, Error):
        save_error(failure_path, outcome)
