"""Refuses a source inside a table such as Delta's, if reading its files without the log would give wrong rows.

A table that was only appended to passes, and is read as any folder is. A whole Delta or Iceberg table gets here
only if the package `lake` has not taken it.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from slicebeam._base.text import printable
from slicebeam._storage import filesystem
from slicebeam._storage.concurrent import map_paths
from slicebeam.errors import DataError
from slicebeam.query._connectors.globs import Candidates
from slicebeam.query._connectors.table_formats import delta_log, other_logs
from slicebeam.query._connectors.table_formats.table_folder import FolderLister, TableFolder
from slicebeam.query._interface.source import InputFile

_PARTITIONS = r"(?:[^/=]+=[^/]*/)*"


@dataclass(frozen=True)
class _TableFormat:
    noun: str
    # The folder of its log, within the table's.
    log: str
    # How a data file's path looks within the table. Where a search costs something, it is made only if one matches.
    layout: str
    # Returns why the listed files do not give the table's rows, worded to follow "this is a table, and"; or None.
    fault: Callable[[TableFolder], str | None]
    # The extra with which such a table is read through its log, if there is one.
    extra: str | None = None


_FORMATS = (
    _TableFormat("a Delta table", delta_log.LOG, rf"{_PARTITIONS}[^/]+\.parquet", delta_log.fault, "delta"),
    _TableFormat("an Iceberg table", "metadata/", r"data/.+\.parquet", other_logs.iceberg_fault, "iceberg"),
    _TableFormat("a Hudi table", ".hoodie/", rf"(?:.+/)?{other_logs.HUDI_FILE}", other_logs.hudi_fault),
    _TableFormat("a Paimon table", "snapshot/", rf"{_PARTITIONS}bucket-\d+/[^/]+", other_logs.paimon_fault),
    _TableFormat(
        "a Spark streaming sink", "_spark_metadata/", rf"{_PARTITIONS}[^/]+", other_logs.stream_fault
    ),
)


def check_tables(folder: str, files: Sequence[InputFile], stored: Candidates) -> None:
    """Raises DataError if the files lie in a table whose log contradicts them. They lie below `folder`."""
    files = [file for file in files if file.size]
    if not files:
        return
    top = folder if filesystem.is_remote(folder) else filesystem.join(os.path.abspath(folder), "")
    folders = FolderLister(top, stored.files, stored.complete)
    # The largest file of each folder stands for the others.
    inner = {one.name[: one.name.rfind("/") + 1]: one for one in sorted(files, key=lambda file: file.size)}
    if found := other_logs.hive_fault(set(inner)):
        raise _refusal(top + found[0], "a Hive ACID table", found[1])
    by_size = sorted(inner.values(), key=lambda file: file.size)
    samples = {root: top + file.name for file in by_size for root in _roots(top + file.name)}
    suspects = [
        (root, format)
        for root, sample in sorted(samples.items())
        for format in _FORMATS
        if (root.startswith(top) and folders.is_free(root))
        or re.fullmatch(format.layout, sample.removeprefix(root))
    ]
    logs = map_paths(folders.log, [root + format.log for root, format in suspects])
    delta_tables = set()
    for (root, format), log in zip(suspects, logs, strict=True):
        if log and root not in delta_tables:  # Any other log beside Delta's is derived from it.
            paths = (top + file.name for file in files)
            listed = sorted(path.removeprefix(root) for path in paths if path.startswith(root))
            _check(format, TableFolder(root, log, listed, folders))
            if format.log == delta_log.LOG:
                delta_tables.add(root)


def _roots(path: str) -> Iterator[str]:
    """Each folder above the file, up to the bucket or the top of the file system."""
    start = path.find("://") + 3 if filesystem.is_remote(path) else 0
    return (path[: start + slash.end()] for slash in re.finditer("/", path[start:]))


def _check(format: _TableFormat, table: TableFolder) -> None:
    try:
        fault = format.fault(table)
    except (ValueError, LookupError, TypeError, AttributeError) as error:  # As from JSON of another shape.
        raise _refusal(
            table.root, format.noun, f"its log in {format.log} is damaged or of a new kind", format.extra
        ) from error
    if fault:
        raise _refusal(table.root, format.noun, fault, format.extra)


def _refusal(root: str, noun: str, fault: str, extra: str | None = None) -> DataError:
    remedy = (
        f"To read it through its log, pip install 'slicebeam[{extra}]', and give the table's own folder as the "
        'source, without "ready". "where" can then select partitions.'
        if extra
        else "Write its current rows to plain Parquet files with its own tools, and export those. "
        "If it is being written to, run again afterwards."
    )
    return DataError(
        f"{root.rstrip('/')}: this is {noun}, and {printable(fault)}. Read as plain files, it could give wrong rows.\n"
        + remedy
    )
