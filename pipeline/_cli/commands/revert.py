"""`slicebeam revert`."""

from argparse import Namespace

from slicebeam._base.text import plural
from slicebeam.pipeline._cli.commands import Answer
from slicebeam.pipeline._cli.progress_display import progress
from slicebeam.pipeline._cli.terminal import facts
from slicebeam.pipeline._config.job_file import load_job
from slicebeam.pipeline._revert import revert
from slicebeam.pipeline._runners.runner import Runner


def run(arguments: Namespace) -> Answer:
    job = load_job(arguments.job, dict(arguments.set))
    with progress() as watcher:
        runner = Runner(arguments.beam_args, arguments.own_flags)
        result = revert(job, runner, watcher, arguments.run, arguments.keep_cells, arguments.create_table)
    table = f"its versions deleted from {plural(result['rows'], 'row')}"
    if "rows_written" in result:
        table = f"{plural(result['rows_written'], 'row')} written again"
        table += f", cells removed from {plural(result['rows_deleted'], 'row')}" * bool(
            result["rows_deleted"]
        )
    summary = {
        "table": table,
        "latest run": result["published"] or "none",
    }
    return Answer(result, facts(f"Reverted run {result['run_id']}.", summary))
