"""One query's rows while a run works on them: files of chunks in the run's scratch folder, and their totals."""

import json
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from slicebeam._columns.types import ValueType
from slicebeam._steps.exchange.key_files import KeyFile
from slicebeam._steps.statistics import Statistics, add_columns, add_statistics
from slicebeam._steps.survey import Survey
from slicebeam._storage import filesystem
from slicebeam._storage.concurrent import map_files
from slicebeam.checkpoint._chunks.join_v1 import totals
from slicebeam.checkpoint._chunks.shard_file import Chunk, ChunkWriter, Piece, open_chunks

_CHUNK_LIST_SUFFIX = ".chunks"


@dataclass(frozen=True)
class ShardFile:
    """An appended-slices file that one task wrote. The list of its chunks is long, and so lies in a file beside it."""

    path: str
    rows: int
    survey: Survey
    keys: KeyFile | None = None

    def read_chunks(self) -> list[Chunk]:
        path = self.path + _CHUNK_LIST_SUFFIX
        with filesystem.explained(path), open_chunks(path) as file:
            stored = json.load(file)
        return [Chunk(self.path, {name: Piece(*piece) for name, piece in one.items()}) for one in stored]


@dataclass(frozen=True)
class Dataset:
    types: Mapping[str, ValueType]
    # In input order.
    files: tuple[ShardFile, ...] = ()
    # By tensor: its number of rows, and the bytes of its encoded values.
    lengths: Counter[str] = field(default_factory=Counter)
    sizes: Counter[str] = field(default_factory=Counter)
    # A tensor that holds no rows, but the ids whose cells are to be deleted. It has chunks of its own.
    deleted_ids: str | None = None
    # By tensor that has rows. They are kept here and not with each file, so that they do not grow with the shards.
    statistics: Mapping[str, Statistics] = field(default_factory=dict)
    # In place of files: what a query's operator has made of each shard while it was read, in input order.
    partials: tuple[Any, ...] = ()

    @property
    def rows(self) -> int:
        """If the tensors differ in length, that of the longest."""
        return max((self.lengths[name] for name in self.types if name != self.deleted_ids), default=0)

    def read_chunks(self) -> list[Chunk]:
        """In input order."""
        lists = map_files(ShardFile.read_chunks, self.files)
        return [chunk for chunks in lists for chunk in chunks]

    @classmethod
    def joined(
        cls, types: Mapping[str, ValueType], datasets: Iterable["Dataset"], deleted_ids: str | None = None
    ) -> "Dataset":
        files: list[ShardFile] = []
        partials: list[Any] = []
        lengths, sizes = Counter[str](), Counter[str]()
        statistics: dict[str, Statistics] = {}
        for dataset in datasets:
            files += dataset.files
            partials += dataset.partials
            lengths.update(dataset.lengths)
            sizes.update(dataset.sizes)
            add_statistics(statistics, dataset.statistics)
        return cls(types, tuple(files), lengths, sizes, deleted_ids, statistics, tuple(partials))


class DatasetWriter:
    """Appends batches to one shard file."""

    def __init__(self, chunks: ChunkWriter, path: str) -> None:
        self._chunks, self.path = chunks, path
        self.survey = Survey()
        self._statistics: dict[str, Statistics] = {}

    def append(self, columns: Mapping[str, pa.Array]) -> None:
        self._chunks.append(columns)
        add_columns(self._statistics, columns)

    @property
    def chunks(self) -> Sequence[Chunk]:
        return self._chunks.chunks

    def finish(self, types: Mapping[str, ValueType], keys: KeyFile | None = None) -> Dataset:
        if not self.chunks:
            return Dataset(types)
        listed = [{name: piece[:4] for name, piece in chunk.pieces.items()} for chunk in self.chunks]
        filesystem.write_bytes(self.path + _CHUNK_LIST_SUFFIX, json.dumps(listed).encode(), durable=False)
        file = ShardFile(self.path, sum(chunk.rows for chunk in self.chunks), self.survey, keys)
        return Dataset(types, (file,), *totals(self.chunks), statistics=self._statistics)


@contextmanager
def new_shard_file(folder: str) -> Iterator[DatasetWriter]:
    """The file has a name of its own, so that two attempts at one task never meet."""
    path = filesystem.join(folder, f"{uuid.uuid4().hex}.appended")
    with filesystem.publish(path, durable=False) as file:
        yield DatasetWriter(ChunkWriter(file, path), path)
