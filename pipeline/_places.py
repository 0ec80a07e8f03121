"""Where a job writes: its output folder and its table."""

import os

from slicebeam import _files
from slicebeam.bigtable._address import SqliteAddress, with_path
from slicebeam.bigtable._open import parse_table_url
from slicebeam.bigtable._table import Settings
from slicebeam.pipeline._job import Job


def output_folder(job: Job) -> str:
    return job._file.resolve(job.output).rstrip("/") or "/"


def table_url(job: Job) -> str | None:
    """None for a job that writes only a checkpoint."""
    if not job.rows:
        return None
    if job.table is None and _files.is_remote(output_folder(job)):
        raise job._file.error(("output",), 'a SQLite table cannot lie in an object store.\nSet "table".')
    url = job.table or str(SqliteAddress(_files.join(output_folder(job), "table.sqlite")))
    with job._file.blaming("table"):
        parse_table_url(url)
    return with_path(url, job._file.resolve)


def table_settings(job: Job) -> Settings:
    return Settings(**job.bigtable.model_dump(exclude_none=True))


def portable_table(url: str | None, output: str) -> str | None:
    """A SQLite path counted from the output folder, so that the two can move together."""
    if url is None or _files.is_remote(output):
        return url
    return with_path(url, lambda path: os.path.relpath(path, output))


def resolved_table(url: str | None, output: str) -> str | None:
    """The reverse of `portable_table`."""
    if url is None or _files.is_remote(output):
        return url
    return with_path(url, lambda path: _files.resolve(path, output))
