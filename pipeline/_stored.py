"""The latest run of a job, and its table's cells as people want to see them."""

from typing import Any

from slicebeam._columns import ValueType
from slicebeam.bigtable import _cells
from slicebeam.bigtable._reading import binary_column
from slicebeam.errors import DataError, JobError
from slicebeam.pipeline._folder import RunFolder
from slicebeam.pipeline._index import read_index
from slicebeam.pipeline._job import Job
from slicebeam.pipeline._load import Load, Part
from slicebeam.pipeline._places import output_folder, table_url
from slicebeam.pipeline._state import read_state


def latest_load(job: Job) -> tuple[str, RunFolder, Load, list[Part]]:
    """The job's table, and what the latest run put into it."""
    url, output = table_url(job), output_folder(job)
    if url is None:
        raise job._file.error((), "the job has no rows, so it has no table.\nAdd a rows entry, and export.")
    latest = read_state(output).latest
    if latest is None:
        raise JobError(f"{output}: no run has been committed here.\nExport the job first.")
    folder = RunFolder(output, latest.run_id)
    _, load, parts = read_index(folder)
    if not load.layouts:
        raise JobError(f"{folder.path}: the latest run wrote to no table.\nExport the job again.")
    return url, folder, load, parts


def decoded(cell: bytes, kind: ValueType, encoding: str) -> Any:
    """The cell's value, or {"hex": ...} if it does not hold this type."""
    try:
        return _cells.decode(binary_column([cell]), kind, encoding)[0].as_py()
    except DataError:
        return {"hex": cell.hex()}
