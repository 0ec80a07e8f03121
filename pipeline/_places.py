"""Where a job writes: its output folder and its table."""

from slicebeam import _files
from slicebeam.bigtable._open import parse_table_url
from slicebeam.bigtable._table import Settings
from slicebeam.pipeline._job import Job

SQLITE = "sqlite:"


def output_folder(job: Job) -> str:
    return job._file.resolve(job.output).rstrip("/") or "/"


def table_url(job: Job) -> str | None:
    """None for a job that writes only a checkpoint."""
    if not job.rows:
        return None
    if job.table is None and _files.is_remote(output_folder(job)):
        raise job._file.error(("output",), 'a SQLite table cannot lie in an object store.\nSet "table".')
    url = job.table or SQLITE + _files.join(output_folder(job), "table.sqlite")
    with job._file.blaming("table"):
        parse_table_url(url)
    return SQLITE + job._file.resolve(url.removeprefix(SQLITE)) if url.startswith(SQLITE) else url


def table_settings(job: Job) -> Settings:
    return Settings(**job.bigtable.model_dump(exclude_none=True))
