"""The registry of operators, and how a job's keys choose among them."""

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from slicebeam._columns.types import ValueType
from slicebeam._output.changes import ChangeSet
from slicebeam._output.folder import RunFolder
from slicebeam._output.state import RunRecord
from slicebeam._steps.operator import Operator, QueryOperator
from slicebeam._steps.stage import Flow
from slicebeam._steps.verify.expected import Expected
from slicebeam.errors import JobError, UnavailableError
from slicebeam.pipeline._config.job import Job
from slicebeam.pipeline._config.options import RunOptions

if TYPE_CHECKING:
    from slicebeam.pipeline._planning.sources import OpenQuery

# By job key: the class in `_steps/operators/KEY/operator.py`. Only a job with the key imports it.
# A query takes at most one operator.
_OF_JOBS = {"sparse": "SparseOperator"}
_OF_QUERIES = {"aggregate": "AggregateOperator"}
KEYS = (*_OF_JOBS, *_OF_QUERIES)


def _class(key: str) -> Any:
    return getattr(
        importlib.import_module(f"slicebeam._steps.operators.{key}.operator"), (_OF_JOBS | _OF_QUERIES)[key]
    )


def of_job(job: Job) -> list[type[Operator]]:
    return [_class(key) for key in _OF_JOBS if getattr(job, key)]


def of_query(job: Job, number: int) -> tuple[type[QueryOperator], Any] | None:
    """The query's own operator, and its keys."""
    query = job.queries[number] if job.queries else None
    return next(
        ((_class(key), getattr(query, key)) for key in _OF_QUERIES if getattr(query, key, None)), None
    )


def of_run(record: RunRecord | None) -> type[Operator] | None:
    """The operator whose kept data this run added to, if there is one."""
    if record is None or not record.is_cumulative:
        return None
    return next(operator for operator in map(_class, _OF_JOBS) if operator.updated_state_in(record))


def check_flags(job: Job, options: RunOptions) -> None:
    if options.save and not job.sparse:
        raise job._file.error((), "--save is for a sparse table, and this job has none.\nLeave it out.")
    for operator in of_job(job):
        with job._file.blaming(operator.key):
            operator.check_flags(options)


def signatures(job: Job) -> dict[str, dict[str, object]]:
    """By key. Saved signatures have `sparse` even where it is not set, and fingerprints depend on that."""
    signed: dict[str, dict[str, object]] = {"sparse": {}}
    signed |= {one.key: one.signature(getattr(job, one.key)) for one in of_job(job)}
    for number in range(len(job.queries or ())):
        if own := of_query(job, number):
            named = {f"{name} of query {number}": value for name, value in own[0].signature(own[1]).items()}
            signed.setdefault(own[0].key, {}).update(named)
    return signed


def bind(job: Job, types: Sequence[Mapping[str, ValueType]]) -> Iterator[Operator]:
    for operator in of_job(job):
        with job._file.blaming(operator.key):
            bound = operator.bind(getattr(job, operator.key), dict(enumerate(types)))
            if own := of_query(job, bound.query):
                raise JobError(
                    f'its query has "{own[0].key}" too, and takes only one of them.\n'
                    "Give each a job, and let the second read the first one's output folder."
                )
        yield bound


def check_no_row_is_lost(job: Job, queries: Sequence["OpenQuery"]) -> None:
    """An operator needs every query's types. Without them, the run would mark files as read and export nothing."""
    lacking, used = [one.query for one in queries if one.lacks_types], of_job(job)
    if used and lacking and any(one.inputs.files and not one.lacks_types for one in queries):
        message = (
            f"this query has no record yet, and a {used[0].key} job needs the types of every query.\n"
            'Declare them under "outputs", or run again when its input has arrived.'
        )
        raise UnavailableError(str(job._file.error(lacking[0].location, message)))


def expected_rows(
    job: Job, record: RunRecord, folder: RunFolder, changes: ChangeSet, scratch: str
) -> Callable[[Flow[Expected]], Flow[Expected]] | None:
    """The steps that give all that the table should hold after this run, where that is more than it wrote."""
    if (operator := of_run(record)) is None:
        return None

    def steps(expected: Flow[Expected]) -> Flow[Expected]:
        with job._file.blaming(operator.key):
            return operator.expected_rows(getattr(job, operator.key), folder, changes, scratch, expected)

    return steps
