"""What passes from each step of an export to the next, in that order."""

import pickle
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from slicebeam._output.index import StoredChanges
from slicebeam._steps.dataset import Dataset
from slicebeam._steps.rejects import Rejects
from slicebeam._steps.survey import Survey
from slicebeam.bigtable._table.interface import Counts
from slicebeam.checkpoint._chunks.join_v1 import TensorInfo
from slicebeam.checkpoint._chunks.shard_file import Chunk
from slicebeam.query._interface.source import Shard


@dataclass(frozen=True)
class Report:
    """What the steps so far have found out, for the manifest and the tokens."""

    # The paths of files that are read again, and the number of those that are not ready.
    files_changed: tuple[str, ...] = ()
    files_waiting: int = 0
    # For each query, the token of the files that the run reads. One string crosses a shuffle faster than many.
    consumed: tuple[bytes, ...] = ()
    rows_read: int = 0
    rows_filtered: int = 0
    # Of each shard that had any, in input order.
    rejects: tuple[Rejects, ...] = ()
    # By topic.
    warnings: Mapping[str, str] = field(default_factory=dict)
    # Further fields of the manifest, such as an operator's summary under its job key.
    fields: Mapping[str, Any] = field(default_factory=dict)
    # Of a snapshot run: how many rows the table had, and a few keys of each kind of difference.
    rows_before: int = 0
    examples: Mapping[str, Sequence[bytes]] = field(default_factory=dict)

    def with_warnings(self, warnings: Mapping[str, str] | Iterable[str]) -> "Report":
        """The first warning on each topic stays. A plain message is its own topic."""
        added = warnings if isinstance(warnings, Mapping) else {message: message for message in warnings}
        return replace(self, warnings={**self.warnings, **added, **self.warnings})

    def with_fields(self, **fields: object) -> "Report":
        return replace(self, fields={**self.fields, **fields})


@dataclass(frozen=True)
class QueryShard:
    """A shard of one query's input. Its spans stay pickled: they may be many, and only one task reads them."""

    query: int
    size: int
    _spans: bytes

    @classmethod
    def of(cls, query: int, shard: Shard) -> "QueryShard":
        return cls(query, sum(span.file.size for span in shard), pickle.dumps(shard))

    def spans(self) -> Shard:
        return pickle.loads(self._spans)


@dataclass(frozen=True)
class Inputs:
    """What the run is to read."""

    shards: tuple[QueryShard, ...]
    report: Report

    @property
    def size(self) -> int:
        """The bytes of its files, as long as none of them is split."""
        return sum(shard.size for shard in self.shards)


@dataclass(frozen=True)
class Staged:
    """The rows have been read, and lie in scratch files: one Dataset for each query."""

    datasets: tuple[Dataset, ...]
    report: Report

    @property
    def rows(self) -> int:
        return sum(dataset.rows for dataset in self.datasets)

    @property
    def surveys(self) -> list[Survey]:
        return [file.survey for dataset in self.datasets for file in dataset.files]

    def read_chunks(self) -> list[Chunk]:
        return [chunk for dataset in self.datasets for chunk in dataset.read_chunks()]

    def with_dataset(self, query: int, dataset: Dataset) -> "Staged":
        return replace(self, datasets=(*self.datasets[:query], dataset, *self.datasets[query + 1 :]))


@dataclass(frozen=True)
class Checked:
    """The keys have been compared, so it is known what the table is to get."""

    staged: Staged
    changes: StoredChanges


@dataclass(frozen=True)
class Merged:
    """The checkpoint is written, and the changes point into it."""

    staged: Staged
    changes: StoredChanges
    tensors: Mapping[str, TensorInfo]
    fingerprint: str | None
    # The id of the committed run that this one has turned out to repeat. No checkpoint was written then.
    rerun_of: str | None = None


@dataclass(frozen=True)
class Sending:
    """The run is pending, and the table has acknowledged this much of its changes."""

    changes: StoredChanges
    rerun_of: str | None = None
    written: Counts = field(default_factory=Counts)
    deleted: Counts = field(default_factory=Counts)
