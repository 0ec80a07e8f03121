"""The descriptors of a run: what was planned, and how far it has come. They name data and hold none."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from slicebeam import _files
from slicebeam._columns import ValueType
from slicebeam.bigtable._layout import RowLayout
from slicebeam.bigtable._table import Counts, Settings
from slicebeam.checkpoint._chunks import Chunk
from slicebeam.checkpoint._concat import TensorInfo
from slicebeam.pipeline._key_files import KeyFile
from slicebeam.pipeline._load import Load, Part
from slicebeam.pipeline._rejects import Rejects
from slicebeam.pipeline._survey import Survey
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
    def rejected(self) -> str:
        return _files.join(self.path, "rejected.jsonl")

    @property
    def index(self) -> str:
        return _files.join(self.path, "index.json")

    @property
    def marks(self) -> str:
        return _files.join(self.path, "marks.appended")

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
    duplicates: str


def shared_cells(one: Rows, other: Rows) -> set[str]:
    return set(map(str, one.layout.cells)) & set(map(str, other.layout.cells))


def rival_entries(entries: Sequence[Rows]) -> list[tuple[int, int]]:
    """The pairs that would write the same cell if they made the same key."""
    pairs = combinations(range(len(entries)), 2)
    return [(one, other) for one, other in pairs if shared_cells(entries[one], entries[other])]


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
    max_rejected: int

    @property
    def load(self) -> Load:
        return Load(self.types, tuple(rows.layout for rows in self.rows), self.timestamp_ms)

    @property
    def compared_entries(self) -> set[int]:
        """Those whose keys the check needs."""
        deletes = any(rows.layout.deletes for rows in self.rows)
        checked = {entry for entry, rows in enumerate(self.rows) if deletes or rows.duplicates != "unchecked"}
        return checked.union(*rival_entries(self.rows))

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
    keys: KeyFile | None
    rejects: Rejects
    survey: Survey

    @property
    def rows(self) -> int:
        return sum(chunk.rows for chunk in self.chunks)


@dataclass(frozen=True)
class Run:
    """The one element that flows down the graph. Each stage fills in its part."""

    shards: tuple[QueryShard, ...]
    shard_files: tuple[ShardFile, ...] = ()
    parts: tuple[Part, ...] = ()
    tensors: Mapping[str, TensorInfo] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    written: Counts = field(default_factory=Counts)
    deleted: Counts = field(default_factory=Counts)

    def numbered_files(self) -> Iterator[tuple[int, ShardFile]]:
        """Each shard file, after the number of rows that its query has before it."""
        rows: Counter[int] = Counter()
        for file in self.shard_files:
            yield rows[file.query], file
            rows[file.query] += file.rows

    def chunks(self, query: int | None = None) -> list[Chunk]:
        """In input order."""
        return [chunk for file in self.shard_files if query in (None, file.query) for chunk in file.chunks]
