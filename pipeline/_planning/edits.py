"""Refuses an edit of the job that its earlier runs do not allow."""

from slicebeam._base.text import quote
from slicebeam._output.state import Pending
from slicebeam._output.tokens import job_of_run
from slicebeam.errors import JobError
from slicebeam.pipeline._config.job import Job
from slicebeam.pipeline._config.places import output_folder
from slicebeam.pipeline._planning import job_signature, operators, row_entries
from slicebeam.pipeline._planning.job_signature import Signature
from slicebeam.pipeline._planning.queries import read_queries
from slicebeam.pipeline._planning.row_entries import LaidOut
from slicebeam.pipeline._planning.sources import open_query
from slicebeam.query._connectors.files import FileConnector


def check_against_pending_run(job: Job, pending: Pending | None) -> None:
    """Looks at no input. Types that the job leaves open are the pending run's, since tonight's are no edit."""
    if pending is None:
        return
    row_entries.check_templates(job)
    saved = job_of_run(output_folder(job), pending.tokens)
    opened = [
        open_query(job, query, FileConnector(query.spec, []), job_signature.saved_outputs(saved, index))
        for index, query in enumerate(read_queries(job))
    ]
    try:
        differences = differences_from(saved, job, row_entries.lay_out_entries(job, opened))
    except JobError as error:
        differences = "\n  " + str(error).partition("\n")[0]
    if differences:
        revert = "" if pending.run.is_cumulative else ", or undo it with `slicebeam revert`"
        raise job._file.error(
            (),
            f"the job differs from that of the pending run {pending.run.run_id}:{differences}\n"
            f"Put the job back so that the run is finished{revert}.",
        )


def check_against_last_run(job: Job, saved: Signature, laid_out: LaidOut) -> None:
    if not (differences := differences_from(saved, job, laid_out)):
        return
    refresh = (
        ""
        if any(operator.state_description for operator in operators.of_job(job))
        else " read everything again with --full-refresh,"
    )
    remedy = f"Put the job back,{refresh} or use a new output folder."
    if added := [
        output for output in job_signature.added_outputs(saved, laid_out.queries) if not output.optional
    ]:
        remedy = (
            f'To add an output, list it under "outputs" with the others, as in {quote(added[0].name)}: '
            f"{{type: {added[0].type.name}, optional: true}}. It is then null where a file lacks it. "
            f"Otherwise: {remedy[0].lower()}{remedy[1:]}"
        )
    raise job._file.error((), f"the job differs from that of the last run:{differences}\n{remedy}")


def differences_from(saved: Signature, job: Job, laid_out: LaidOut) -> str:
    """A line for each. An optional output may be added, with its cells."""
    optional = {
        output.name for output in job_signature.added_outputs(saved, laid_out.queries) if output.optional
    }
    return job_signature.differences(saved, job_signature.sign(job, laid_out, optional))
