"""The descriptors of a run: what was planned, and how far it has come. They name data and hold none."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from slicebeam import _files
from slicebeam._columns import ValueType
from slicebeam.bigtable._layout import RowLayout
from slicebeam.bigtable._table import Counts, Settings
from slicebeam.checkpoint._chunks import Chunk
from slicebeam.checkpoint._concat import TensorInfo
from slicebeam.query._plan_file import RowMinimum
from slicebeam.query._source import Shard, Source


@dataclass(frozen=True)
class RunFolder:
    """Where a run's files lie."""

    output: str
    run_id: str

    @property
    def path(self) -> str:
        return _files.join(self.output, "runs", self.run_id)

    @property
    def checkpoint(self) -> str:
        return _files.join(self.path, "data.ckpt")

    @property
    def manifest(self) -> str:
        return _files.join(self.path, "manifest.json")

    @property
    def failure(self) -> str:
        return self.scratch("failure.json")

    def scratch(self, *names: str) -> str:
        """A path among the files that are removed once the run has ended."""
        return _files.join(self.path, "scratch", *names)


@dataclass(frozen=True)
class Rows:
    """One `rows` entry, over the outputs of the query with this number."""

    query: int
    layout: RowLayout


@dataclass(frozen=True)
class Plan:
    """What every worker knows. It does not grow with the input."""

    folder: RunFolder
    # The run that was the latest when this one was planned.
    parent_id: str | None
    timestamp_ms: int
    # One of each for every query.
    sources: tuple[Source, ...]
    minimums: tuple[RowMinimum, ...]
    rows: tuple[Rows, ...]
    table: str | None
    settings: Settings
    create_table: bool

    @property
    def types(self) -> dict[str, ValueType]:
        return {output.name: output.type for source in self.sources for output in source.outputs}

    @property
    def families(self) -> list[str]:
        return [family for rows in self.rows for family in rows.layout.families]


@dataclass(frozen=True)
class QueryShard:
    query: int
    shard: Shard


@dataclass(frozen=True)
class ShardFile:
    """What one shard's read left behind."""

    query: int
    chunks: tuple[Chunk, ...]
    rows_read: int


@dataclass(frozen=True)
class Run:
    """The one element that flows down the graph. Each stage fills in its part."""

    shards: tuple[QueryShard, ...]
    shard_files: tuple[ShardFile, ...] = ()
    tensors: Mapping[str, TensorInfo] = field(default_factory=dict)
    written: Counts = field(default_factory=Counts)

    def chunks(self, query: int | None = None) -> list[Chunk]:
        """In input order."""
        return [chunk for file in self.shard_files if query in (None, file.query) for chunk in file.chunks]
