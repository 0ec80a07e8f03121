"""The keys of a job file."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, TypeAdapter
from pydantic_core import PydanticCustomError

from slicebeam._base.csv_options import Count, CsvOptions, NonEmptyText
from slicebeam._base.job_keys import Amount, FormatName, Keys, Outputs
from slicebeam._base.mistakes import Location
from slicebeam._base.text import printable
from slicebeam._steps.checks.config import ChecksConfig
from slicebeam._steps.operators.aggregate.config import AggregateKeys
from slicebeam._steps.operators.sparse.config import SparseKeys
from slicebeam._steps.publish.config import PublishKeys
from slicebeam._storage import filesystem
from slicebeam.bigtable._layout.feast.config import FeastKeys
from slicebeam.errors import JobError


def _text_or_mapping(criteria: Any) -> Any:
    # The union's own complaint would name only its first member.
    if not isinstance(criteria, str | dict):
        raise PydanticCustomError("criteria_type", "Input should be text or a mapping")
    return criteria


class CsvKeys(Keys, CsvOptions):
    pass


class QueryKeys(Keys):
    source: NonEmptyText = Field(repr=False)  # It may hold a password.
    """A path, a glob or a folder; a table or a database; or a collection that a factory handles."""
    sql: NonEmptyText | None = None
    """For a database: the SELECT statement that gives the rows."""
    version: Annotated[int, Field(ge=0)] | None = None
    """For a Delta or Iceberg table: the version or snapshot to read. Default: the latest."""
    criteria: Annotated[str | dict[str, Any], BeforeValidator(_text_or_mapping)] | None = None
    """The selector's criteria, for a factory."""
    format: FormatName | None = None
    """Default: told from the content."""
    ready: Annotated[str, Field(pattern=r"^[^/\x00]+$")] | None = None
    """The name of a marker file, such as _SUCCESS. A folder without it waits."""
    name: NonEmptyText | None = None
    """A name for `rows[].query`."""
    labels: dict[NonEmptyText, NonEmptyText] | None = None
    """Output name: a text file whose line i names row i."""
    where: NonEmptyText | None = None
    """A condition in DuckDB SQL. Only the rows that meet it are exported."""
    outputs: Outputs | None = None
    """Tensor name: its type, or the long form. Default: every column."""
    aggregate: AggregateKeys | None = None
    """Export one row for each group of rows, in place of the rows."""
    csv: CsvKeys | None = None
    """What settles an ambiguous CSV file."""


class TimestampKeys(Keys):
    output: NonEmptyText
    """The output that holds each row's time since 1970."""
    unit: Literal["s", "ms", "us"]
    """Its unit."""


def _event_time(timestamp: Any) -> Any:
    if timestamp != "run" and not isinstance(timestamp, dict):
        raise PydanticCustomError("timestamp_type", "Input should be run, or as in {output: time, unit: s}")
    return None if timestamp == "run" else timestamp


class RowsKeys(Keys):
    key: NonEmptyText | None = None
    """A template over the query's outputs, such as "trip#{trip_id}"."""
    feast: FeastKeys | None = None
    """In place of a key and cells: the rows of a feature view in Feast's online store."""
    query: NonEmptyText | None = None
    """A query's name or number. Default: the one whose outputs the key uses."""
    family: NonEmptyText | None = None
    """The column family of cells that name none."""
    cells: dict[str, NonEmptyText] | None = None
    """"family:qualifier": output. Default: each output that the key does not use."""
    encoding: Literal["binary", "text"] = "binary"
    """How numbers and bools are stored."""
    salt: Count | None = None
    """Prefix the key with its CRC-32C modulo this number, and "#"."""
    timestamp: Annotated[
        TimestampKeys | None,
        BeforeValidator(_event_time, json_schema_input_type=TimestampKeys | Literal["run"]),
    ] = None
    """"run", or each row's event time."""
    duplicates: Literal["error", "last", "unchecked"] = "error"
    """What to do when two rows have one key."""
    delete: bool = False
    """Delete these whole rows, after the run's writes."""


class BigtableKeys(Keys):
    app_profile: NonEmptyText | None = None
    """The app profile of every request."""
    batch_rows: Count | None = None
    """The most rows in a request."""
    batch_bytes: Count | None = None
    """The most bytes in a request, unless one row is larger."""
    attempt_timeout_s: Amount | None = None
    """The deadline of one call."""
    total_timeout_s: Amount | None = None
    """The deadline of one request with all its resends."""
    endpoint: NonEmptyText | None = None
    """The data API's host."""
    max_rows_per_second: Amount | None = None
    """A ceiling for the whole job, resends included."""
    connection_pool_size: Count | None = None
    """The most connections of one worker. They are opened as needed."""
    max_receive_message_size: Count | None = None
    """The largest response, in bytes."""


def _age(given: str) -> str:
    if given != "never" and not (
        re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?[smhd]", given) and float(given[:-1])
    ):
        raise PydanticCustomError("age", "Write a number above 0 with s, m, h or d, as in 7d; or never")
    return given


class SnapshotKeys(Keys):
    refresh_after: Annotated[str, AfterValidator(_age)] | None = None
    """The age at which unchanged rows are written again, as in 7d, or never. Default: half the family's."""


def _switch_or_keys(snapshot: Any) -> Any:
    # The union's own complaint would name its members, and not the key at fault.
    if isinstance(snapshot, dict | SnapshotKeys):
        return SnapshotKeys.model_validate(snapshot)
    return TypeAdapter(bool).validate_python(snapshot)


class Job(Keys):
    """An export: which files to read, and where their rows go."""

    queries: Annotated[list[QueryKeys], Field(min_length=1)] | None = None
    """What to read."""
    plan: NonEmptyText | None = None
    """Instead of `queries`: an ExampleQuerySpec file, as a text, JSON or binary proto."""
    output: NonEmptyText
    """The folder for checkpoints and state."""
    table: NonEmptyText | None = None
    """bigtable://PROJECT/INSTANCE/TABLE or sqlite:PATH. Default: sqlite:OUTPUT/table.sqlite."""
    rows: list[RowsKeys] = Field(default=[])
    """How outputs become rows of the table. Leave out for a checkpoint alone."""
    incremental: bool = False
    """Read only what no committed run has read."""
    snapshot: Annotated[bool | SnapshotKeys, BeforeValidator(_switch_or_keys)] = False
    """Each run's input is the whole truth: the table is made equal to it, and only the difference is sent."""
    publish: PublishKeys | None = None
    """With `snapshot`: a Reader sees one run whole, until the instant at which it sees the next."""
    checks: ChecksConfig | None = None
    """What a run must meet before it writes anything."""
    keep_runs: Count | None = None
    """Remove the files of all but this many runs. The published one always stays."""
    sparse: SparseKeys | None = None
    """Apply each run's rows to a stored embedding table, and export what changed."""
    checkpoint_format: Literal["v1", "v2"] = "v1"
    """v2 is written in parallel, and holds tensors above 2 GiB."""
    max_rejected: Annotated[int, Field(ge=0)] = 0
    """How many records or rows may be set aside before the run fails."""
    bigtable: BigtableKeys = BigtableKeys()
    """Batching and connection settings."""

    _file: "JobFile" = PrivateAttr()
    # By source: what `export` was given in its place. The frames as they were given, or their copies.
    _frames: Mapping[str, Any] = PrivateAttr(default={})


class JobFile:
    """Where a job came from: the start of its relative paths, and the place of each key."""

    def __init__(self, name: str, folder: str, lines: dict[Location, int], overridden: set[Location]) -> None:
        self._name = name
        self.folder = folder
        self._lines = lines
        self._overridden = overridden

    def resolve(self, path: str) -> str:
        return filesystem.resolve(path, self.folder)

    def error(self, location: Location, message: str) -> JobError:
        place = self._name
        for length in range(len(location), 0, -1):
            if location[:length] in self._overridden:
                place += ", as changed by --set"
                break
            if location[:length] in self._lines:
                place += f", line {self._lines[location[:length]]}"
                break
        keys = printable(".".join(map(str, location)))
        return JobError(f"{place} ({keys}): {message}" if keys else f"{place}: {message}")

    @contextmanager
    def blaming(self, *location: str | int) -> Iterator[None]:
        """Puts this key's place in front of any JobError."""
        try:
            yield
        except JobError as error:
            raise self.error(location, str(error)) from error
