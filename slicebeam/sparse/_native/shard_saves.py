"""Native saves, a shard at a time, so that each worker of a job holds only its own."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from slicebeam.errors import DataError, JobError
from slicebeam.sparse._engine.id_index import ABSENT, IdIndex, Ids, distinct
from slicebeam.sparse._engine.row_store import ADMITTED, NATIVE_CHANGED, Floats, RowStore
from slicebeam.sparse._engine.rows import RowShape
from slicebeam.sparse._native import save_chain, save_file
from slicebeam.sparse._native.save_chain import Link, Parent, Save, StoredFile


class SavableTable(Protocol):
    """The state of a `SparseTable` that saving and loading need. `SparseTable` itself imports this module."""

    name: str
    dim: int
    optimizer: str
    _lock: threading.RLock
    _store: RowStore
    _global_rate: float
    _held: list[tuple[Ids, Floats]]
    _chain: list[Link]


@dataclass(frozen=True)
class SavedShard:
    """The files that one shard wrote, and the state of its table at that moment."""

    shard: int
    shards: int
    files: tuple[StoredFile, ...]
    shrinks: int
    global_lr: float
    # The id of the save that the table had last loaded or saved.
    follows: str | None

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)


def load_shard(table: SavableTable, folder: str, shard: int, shards: int) -> None:
    """Replaces the table by the chain's rows with `id % shards == shard`. Nothing then counts as changed."""
    chain = save_chain.read_chain(folder, table.name)
    for link in chain:
        _check_shape(table, link)
    deletions = sum(file.deleted for link in chain for file in link.save.files)
    fewest_rows = max(0, sum(file.rows for file in chain[-1].save.files) - deletions)
    store, deleted = RowStore(table._store.shape, fewest_rows // shards), IdIndex()
    # Saves are read newest first. The first mention of an id is final, so no row is loaded twice.
    for link in chain:
        common = math.gcd(shards, link.save.shards)
        own_folder = save_chain.files_folder(link.folder, table.name)
        # A save mentions an id only once, so only newer saves can have settled it.
        settled = [index for index in (store.index, deleted) if index.size]
        for stored in link.save.files:
            if stored.shard % common == shard % common:
                tensors = save_file.read_file(own_folder, stored, store.shape)
                _add_rows(store, tensors, settled, shard, shards)
                gone = distinct(tensors["deleted"][tensors["deleted"] % shards == shard])
                deleted.add(gone[deleted.find(gone) == ABSENT])
    store.shrinks = chain[0].save.shrinks
    store.mark_saved_as_native()
    with table._lock:
        table._store, table._chain, table._held = store, chain, []
        table._global_rate = chain[0].save.global_lr


def _add_rows(
    store: RowStore, tensors: dict[str, NDArray[Any]], settled: Sequence[IdIndex], shard: int, shards: int
) -> None:
    ids = tensors["ids"]
    wanted = np.flatnonzero(ids % shards == shard)
    for index in settled:
        wanted = wanted[index.find(ids.take(wanted)) == ABSENT]
    ids, last_seen, counts, admitted, *variables = (
        tensors[name] if len(wanted) == len(tensors[name]) else tensors[name].take(wanted, axis=0)
        for name in ("ids", "last_seen", "counts", "admitted", *store.shape.names)
    )
    store.append(ids, last_seen, counts, admitted * np.uint8(ADMITTED), variables)


def _check_shape(table: SavableTable, link: Link) -> None:
    saved = RowShape(link.save.row_names, link.save.row_dims)
    if saved != table._store.shape:
        optimizer, dim = link.save.optimizer, saved.dims[0]
        raise DataError(
            f"{save_chain.metadata_path(link.folder, table.name)}: the save has {optimizer} rows of width {dim}, "
            f"and the table has {table.optimizer} rows of width {table.dim}.\n"
            "Give the table the save's optimizer and width, or choose another save."
        )


def save_shard(table: SavableTable, folder: str, mode: str, shard: int, shards: int) -> SavedShard:
    """Publishes the files for `id % shards == shard`. The table is not changed, and equal rows give equal bytes."""
    with table._lock:
        store = table._store
        chosen = store.index.ids[: store.size] % shards == shard
        deleted: Ids = np.zeros(0, np.uint64)
        if mode == "delta":
            chosen &= store.has(NATIVE_CHANGED)
            deleted = store.deleted_ids()
            deleted = deleted[deleted % shards == shard]
        own_folder = save_chain.files_folder(folder, table.name)
        files = tuple(save_file.write_files(own_folder, store, store.by_id(chosen), deleted, shard))
        follows = table._chain[0].save.id if table._chain else None
        return SavedShard(shard, shards, files, store.shrinks, table._global_rate, follows)


def finish_save(
    table: SavableTable, folder: str, mode: str, parts: Sequence[SavedShard], parent: str | None
) -> None:
    """Writes the metadata that completes a save. For a delta, `parent` is the folder that the shards loaded."""
    link = None
    if mode == "delta" and parent is not None and (save := save_chain.read_save(parent, table.name)):
        link = Link(save_chain.locate(parent), save)
    publish_save(table, folder, mode, parts, link)


def publish_save(
    table: SavableTable, folder: str, mode: str, parts: Sequence[SavedShard], parent: Link | None
) -> Link:
    """Checks that the shards belong to one table at one step, and writes the save's metadata."""
    parts = sorted(parts, key=lambda part: part.shard)
    states = {(part.shards, part.shrinks, part.global_lr) for part in parts}
    if len(states) != 1 or [part.shard for part in parts] != list(range(parts[0].shards)):
        raise JobError(
            f"{folder}: these are not all the shards of one table.\nSave each once, at the same step."
        )
    if mode == "delta" and {part.follows for part in parts} != {parent.save.id if parent else None}:
        raise DataError(
            f"{folder}: the save that this delta follows has been removed or replaced.\nPut it back, or save a base."
        )
    follows = None
    if mode == "delta" and parent:
        follows = Parent(
            path=save_chain.path_from(save_chain.locate(folder), parent.folder), id=parent.save.id
        )
    keys = {
        "mode": mode,
        "parent": follows,
        "optimizer": table.optimizer,
        "row_names": table._store.shape.names,
        "row_dims": table._store.shape.dims,
        "shrinks": parts[0].shrinks,
        "global_lr": parts[0].global_lr,
        "shards": len(parts),
        "files": [file for part in parts for file in part.files],
    }
    return save_chain.write_save(folder, table.name, Save.model_validate(keys))


def changed_rows(table: SavableTable) -> tuple[Ids, Floats]:
    """The ids and parameters of the admitted rows that changed since the load, by id."""
    return _rows_with(table, ADMITTED | NATIVE_CHANGED)


def admitted_rows(table: SavableTable) -> tuple[Ids, Floats]:
    return _rows_with(table, ADMITTED)


def evicted_ids(table: SavableTable) -> Ids:
    """The ids that were admitted at the load, and are gone or wait to be admitted again, in order."""
    with table._lock:
        return table._store.evicted_ids()


def _rows_with(table: SavableTable, flags: int) -> tuple[Ids, Floats]:
    with table._lock:
        store = table._store
        rows = store.by_id(store.has(flags))
        return store.index.ids.take(rows), store.variables[0].take(rows, axis=0)
