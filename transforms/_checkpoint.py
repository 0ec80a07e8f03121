"""AppendSlices and MergeAppendedSlices: rows to shard files, and those to one checkpoint."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.transforms import trigger
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from slicebeam._base.text import quote
from slicebeam._columns.batch import Batch
from slicebeam._storage import filesystem
from slicebeam._storage.filesystem import StrPath
from slicebeam.checkpoint._chunks.join_v1 import concat_chunks
from slicebeam.checkpoint._chunks.shard_file import Chunk, ChunkWriter, reserved_names
from slicebeam.errors import JobError
from slicebeam.query._plans.declared_outputs import Spelled, parse_types
from slicebeam.transforms._elements import Gatherer, Types, check_same_types

_APPEND, _MERGE = "AppendSlices", "MergeAppendedSlices"


@dataclass(frozen=True)
class AppendedShard:
    """Describes one appended-slices file. Without rows there is no file, and `path` is None."""

    path: str | None
    types: Types
    chunks: tuple[Chunk, ...] = ()

    @property
    def rows(self) -> int:
        return sum(chunk.rows for chunk in self.chunks)


@beam.typehints.with_output_types(AppendedShard)
class AppendSlices(beam.PTransform):
    """Writes each bundle as one appended-slices file in `folder`, and gives the files' descriptors.

    Takes Arrow record batches or tables, `beam.Row`s, or dicts. `types` chooses the columns and their types,
    as in {"fare": "float", "embedding": {"type": "float", "width": 16}}; dicts need it.
    """

    def __init__(self, folder: StrPath, types: Spelled | None = None) -> None:
        super().__init__()
        self._folder = _absolute(folder, _APPEND)
        self._types = parse_types(types, _APPEND)
        _check_names(self._types or {})

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        shards = _in_one_window(rows, _APPEND) | "Append" >> beam.ParDo(_AppendFn(self._folder, self._types))
        if self._types is None:
            return shards
        # So that an input without rows still gives its tensors.
        declared = rows.pipeline | "Types" >> beam.Create([AppendedShard(None, self._types)], reshuffle=False)
        return (shards, declared) | beam.Flatten()


@beam.typehints.with_input_types(AppendedShard)
@beam.typehints.with_output_types(str)
class MergeAppendedSlices(beam.PTransform):
    """Joins the files of `AppendSlices` into one V1 checkpoint with a tensor for each column, and gives its path."""

    def __init__(self, path: StrPath) -> None:
        super().__init__()
        self._path = _absolute(path, _MERGE)

    def expand(self, shards: beam.PCollection) -> beam.PCollection:
        # Without an element of its own, the merge of an empty input would never run.
        start = shards.pipeline | "Start" >> beam.Create([AppendedShard(None, {})], reshuffle=False)
        return (
            (_in_one_window(shards, _MERGE), start)
            | beam.Flatten()
            | "Key" >> beam.Map(_keyed)
            | "Wait" >> beam.GroupByKey()
            | "Merge" >> beam.Map(_merge, self._path)
        )


@beam.typehints.with_output_types(AppendedShard)
class _AppendFn(beam.DoFn):
    """Each attempt at a bundle writes under its own name, and the runner keeps one attempt's descriptor."""

    _unfinished: ExitStack | None = None

    def __init__(self, folder: str, types: Types | None) -> None:
        super().__init__()
        self._folder = folder
        self._types = types

    def start_bundle(self) -> None:
        self._abandon()
        self._gatherer = Gatherer(self._types, _APPEND)
        self._path = filesystem.join(self._folder, f"{uuid.uuid4().hex}.appended")
        self._writer: ChunkWriter | None = None

    def process(self, element: Any) -> None:
        self._append(self._gatherer.add(element))

    def finish_bundle(self) -> Iterator[WindowedValue]:
        self._append(self._gatherer.flush())
        types = self._gatherer.types
        if types is None:
            return
        _check_names(types)
        shard = AppendedShard(None, types)
        if self._writer is not None and self._unfinished is not None:
            self._unfinished.close()
            self._unfinished = None
            shard = AppendedShard(self._path, types, tuple(self._writer.chunks))
        yield GlobalWindows.windowed_value_at_end_of_window(shard)

    def teardown(self) -> None:
        self._abandon()

    def _append(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            if self._writer is None:
                _check_names(self._gatherer.types or {})
                self._unfinished = ExitStack()
                file = self._unfinished.enter_context(filesystem.publish(self._path, durable=False))
                self._writer = ChunkWriter(file, self._path)
            with filesystem.explained(self._path):
                self._writer.append(batch.columns)

    def _abandon(self) -> None:
        """Drops the file of a bundle that failed: `publish` does so when its block raises."""
        unfinished, self._unfinished = self._unfinished, None
        if unfinished is not None:
            with suppress(_Abandoned), unfinished:
                raise _Abandoned


class _Abandoned(Exception):
    pass


def _keyed(shard: AppendedShard) -> tuple[int, AppendedShard]:
    return 0, shard


def _merge(group: tuple[int, Iterable[AppendedShard]], path: str) -> str:
    # Sorted, so that a second attempt writes the same bytes.
    shards = sorted((shard for shard in group[1] if shard.types), key=lambda shard: shard.path or "")
    types = shards[0].types if shards else {}
    for shard in shards:
        check_same_types(_MERGE, types, shard.types)
    concat_chunks(path, types, [chunk for shard in shards for chunk in shard.chunks])
    return path


def _absolute(path: StrPath, transform: str) -> str:
    """Workers may have another working folder."""
    if not os.fspath(path):
        raise JobError(f"{transform}: the path is empty.\nGive one that every worker can reach.")
    return filesystem.resolve(os.fspath(path), os.getcwd())


def _check_names(types: Types) -> None:
    for name, use in reserved_names(types, "column"):
        raise JobError(f"{_APPEND}: the name {quote(name)} is kept for {use}.\nRename it.")


def _in_one_window(elements: beam.PCollection, transform: str) -> beam.PCollection:
    """There is one checkpoint, so each further window or pane would overwrite the last."""
    if not elements.is_bounded:
        raise JobError(
            f"{transform}: the input is unbounded, and a checkpoint needs its end.\nUse a bounded source."
        )
    if elements.windowing.is_default():
        return elements
    return elements | "OneWindow" >> beam.WindowInto(
        GlobalWindows(), trigger.DefaultTrigger(), trigger.AccumulationMode.DISCARDING
    )
