"""Pins a version of a Delta table, through deltalake."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
from deltalake import DeltaTable

from slicebeam._base.run_warnings import warn
from slicebeam._base.text import listed
from slicebeam._storage import filesystem
from slicebeam._storage.concurrent import map_paths
from slicebeam.errors import DataError, JobError
from slicebeam.query._connectors.files import FileConnector, matching_files
from slicebeam.query._connectors.lake.connector import LakeConnector
from slicebeam.query._connectors.lake.delta_schema import partition_values, table_schema
from slicebeam.query._connectors.lake.delta_vectors import DeletionVector
from slicebeam.query._connectors.lake.table import (
    LoggedFile,
    NotAppendedError,
    PinnedTable,
    UnreadableLogError,
    check_reachable,
    reading_log,
)
from slicebeam.query._connectors.table_formats import delta_log
from slicebeam.query._connectors.table_formats.delta_log import LOG
from slicebeam.query._formats.lake.data_file import LogEntry, TableColumn, TableSchema
from slicebeam.query._formats.partition_folders import PartitionValues, partitions
from slicebeam.query._interface.connector import Connector, SourceSpec
from slicebeam.query._interface.source import InputFile

# Workers read the data files without deltalake, so that a feature which it knows is not yet one that we do.
_READER_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "variantType", "variantShredding"),
}


def connect(spec: SourceSpec, root: str, log: Sequence[str]) -> Connector:
    """`log` has the names of the commits and checkpoints in the log's folder."""
    needed = _needed(root, log, spec.version)
    try:
        with reading_log(root, "deltalake"), _local_log(root, needed) as folder:
            # The version is that of the listing, so that a later commit is not half seen.
            table = DeltaTable(folder, version=int(needed[-1][:20]))
            _check_features(table)
            commits = _Commits(
                root, log, table.version(), table_schema(table), table.metadata().partition_columns
            )
            pinned = PinnedTable(
                "delta",
                root,
                str(table.metadata().id),
                table.version(),
                commits.schema,
                commits.appended_since,
            )
            logged = list(commits.live_files(table))
    except UnreadableLogError as error:
        # An unknown feature may change what the files mean, unless the job says that they are plain.
        if spec.version is not None or ("feature" in str(error.__cause__).lower() and not spec.format):
            raise
        return _as_plain_files(spec, error)
    return LakeConnector(spec, pinned.find(logged), pinned)


def _needed(root: str, log: Sequence[str], version: int | None) -> list[str]:
    """The files that make up a version."""
    latest = int(max(log)[:20])
    needed = delta_log.needed([name for name in log if version is None or int(name[:20]) <= version])
    numbers = sorted({int(name[:20]) for name in needed})
    first = numbers[0] if needed and "checkpoint" in needed[0] else 0
    wanted = max(numbers, default=0) if version is None else version
    if wanted <= latest and numbers == list(range(first, wanted + 1)):
        return needed
    if version is not None:
        raise JobError(
            f"{root.rstrip('/')}: the table's log does not hold version {version}; its latest is {latest}.\n"
            'Correct "version", or remove it to read the latest.'
        )
    missing = min(set(range(first, first + len(numbers) + 1)) - set(numbers))
    raise DataError(
        f"{root.rstrip('/')}: this is a Delta table, and its log lacks the commit {missing:020}.json.\n"
        "Restore it. If the table is being copied, run again afterwards."
    )


@contextmanager
def _local_log(root: str, needed: Sequence[str]) -> Iterator[str]:
    """A remote log is copied, so that deltalake needs no credentials of its own and stays off the network."""
    if not filesystem.is_remote(root):
        yield Path(root).absolute().as_uri()
        return
    # Checkpoints of the second kind keep their files' names in sidecars.
    sidecars = [file.path for file in filesystem.list_tree(f"{root}{LOG}_sidecars/")]
    with tempfile.TemporaryDirectory(prefix="slicebeam-") as folder:
        Path(folder, LOG, "_sidecars").mkdir(parents=True)

        def copy(path: str) -> None:
            target = Path(folder, path.removeprefix(root))
            with filesystem.explained(path), filesystem.open_read(path) as remote, target.open("wb") as local:
                shutil.copyfileobj(remote, local)

        map_paths(copy, [*(root + LOG + name for name in needed), *sidecars])
        yield folder


def _check_features(table: DeltaTable) -> None:
    features = table.protocol().reader_features or ()
    if unknown := [name for name in features if name.removesuffix("-preview") not in _READER_FEATURES]:
        raise ValueError(f"the reader feature {listed(unknown)} is not supported")


def _as_plain_files(spec: SourceSpec, error: UnreadableLogError) -> Connector:
    """A table that was only appended to is read without the library, and so also when that fails."""
    cause = str(error).splitlines()[0]
    try:
        files = matching_files(spec)
    except DataError as refusal:
        raise DataError(f"{cause} {str(refusal).splitlines()[0]}\n{error.REMEDY}") from error
    if not files:
        raise error
    warn(f"{cause} It was only appended to, and is read as plain files.")
    return FileConnector(spec, files)


@dataclass(frozen=True)
class _Commits:
    """The log up to the pinned version."""

    root: str
    log: Sequence[str]
    version: int
    schema: TableSchema
    partition_names: Sequence[str]

    def live_files(self, table: DeltaTable) -> Iterator[LoggedFile]:
        actions = pa.table(table.get_add_actions())
        used = [name for name in ("path", "partition", "deletion_vector") if name in actions.column_names]
        for action in actions.select(used).to_pylist():
            yield self._file(action["path"], action.get("partition") or {}, action.get("deletion_vector"))

    def appended_since(self, version: int | None) -> Iterator[LoggedFile]:
        """deltalake does not tell which files a commit adds, so this reads the commits themselves."""
        names = [f"{one:020}.json" for one in range(0 if version is None else version + 1, self.version + 1)]
        if version is not None and version > self.version:
            raise NotAppendedError(f"it has gone back from version {version} to {self.version}")
        if not set(names) <= set(self.log):
            raise NotAppendedError("its files have changed, and its log no longer tells how")
        with reading_log(self.root, "Slicebeam"):
            for name in names:
                for action in delta_log.commit_actions(filesystem.read_bytes(self.root + LOG + name)):
                    # A compaction says of its files that they change no data.
                    if action.get("remove") and action["remove"].get("dataChange", True):
                        raise NotAppendedError(f"version {int(name[:20])} has deleted or changed rows")
                    if (add := action.get("add")) and add.get("dataChange", True):
                        stored = add.get("partitionValues") or {}
                        values = {one.name: stored.get(one.stored_names[0]) for one in self._partitions}
                        yield self._file(add["path"], values, add.get("deletionVector"))

    @cached_property
    def _partitions(self) -> list[TableColumn]:
        by_name = {column.name: column for column in self.schema.columns}
        return [by_name[name] for name in self.partition_names]

    @cached_property
    def _above(self) -> PartitionValues:
        """The partition folders in which the table's own path ends are columns, as they are for plain files."""
        return partitions(InputFile(self.root, "", 0, 0))

    def _file(self, uri: str, values: Mapping[str, Any], vector: Mapping[str, Any] | None) -> LoggedFile:
        check_reachable(path := delta_log.whole_path(self.root, uri), self.root)
        own = partition_values(self._partitions, values, path.removeprefix(self.root))
        deletes = (DeletionVector.of(vector, self.root, path),) if vector else ()
        return LoggedFile(path, LogEntry(self.schema, self._above | own, deletes))
