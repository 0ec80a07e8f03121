"""Turns a job into a run, in the launcher. Whatever can be refused before reading the data is refused here."""

import secrets
from datetime import UTC, datetime

from slicebeam import _files
from slicebeam.bigtable._open import open_table, parse_table_url, prepare_table
from slicebeam.bigtable._table import Settings
from slicebeam.pipeline import _clock, _queries
from slicebeam.pipeline._job import Job
from slicebeam.pipeline._run import Plan, QueryShard, Run, RunFolder
from slicebeam.pipeline._state import State
from slicebeam.query._listing import group_inputs

_SQLITE = "sqlite:"


def output_folder(job: Job) -> str:
    return job._file.resolve(job.output)


def table_url(job: Job) -> str | None:
    """None for a job that writes only a checkpoint."""
    if not job.rows:
        return None
    url = job.table or _SQLITE + _files.join(output_folder(job), "table.sqlite")
    with job._file.blaming("table"):
        parse_table_url(url)
    return _SQLITE + job._file.resolve(url.removeprefix(_SQLITE)) if url.startswith(_SQLITE) else url


def table_settings(job: Job) -> Settings:
    return Settings(**job.bigtable.model_dump(exclude_none=True))


def plan_run(job: Job, state: State, as_of: datetime | None, create_table: bool) -> tuple[Plan, Run]:
    output, table = output_folder(job), table_url(job)
    queries = _queries.read_queries(job)
    inputs = [_queries.find_inputs(job, query) for query in queries]
    for query, found in zip(queries, inputs, strict=True):
        if any(file.path.startswith(_files.join(output, "runs", "")) for file in found.files):
            raise job._file.error(
                query.location, f"the source includes the job's own output, {output}.\nKeep the two apart."
            )
    sources, rows = _queries.open_queries(job, queries, inputs)
    run_id = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}"
    plan = Plan(
        folder=RunFolder(output, run_id),
        parent_id=state.latest.run_id if state.latest else None,
        timestamp_ms=_clock.run_timestamp(as_of, state),
        sources=sources,
        minimums=tuple(query.minimum for query in queries),
        rows=rows,
        table=table,
        settings=table_settings(job),
        max_rejected=job.max_rejected,
        # A local table is the job's own file, like the output folder.
        create_table=create_table or (table or "").startswith(_SQLITE),
    )
    if table is not None and rows and not plan.create_table:
        with open_table(table, plan.settings) as opened:
            prepare_table(opened, plan.families, create=False)
    shards = [
        QueryShard(index, shard) for index, found in enumerate(inputs) for shard in group_inputs(found.files)
    ]
    return plan, Run(tuple(shards))
