"""What an incremental job has not read of a table, and the refusal of any change that is no append.

The token is that of plain files, with the table's state added. After each run it names every file of the pinned
version. So if those files are still there and have the same deletes, the others are new, and no history is needed.
"""

import hashlib
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from slicebeam._base.text import quote
from slicebeam._storage import filesystem
from slicebeam._storage.concurrent import map_paths
from slicebeam.protos.plan_pb2 import ExampleSelector
from slicebeam.protos.tokens_pb2 import ConsumedFiles, TableState
from slicebeam.query._connectors.lake.table import NotAppendedError, PinnedTable
from slicebeam.query._connectors.resume import Consumed, Naming, Unread, file_token, unread_files
from slicebeam.query._formats.lake.data_file import entry_of
from slicebeam.query._interface.source import InputFile


def state_token(
    table: PinnedTable,
    live: list[InputFile],
    naming: Naming,
    known: Sequence[TableState] = (),
    compacted: int = 0,
) -> bytes:
    """The part of a run's token that says which version it has read."""
    columns = table.schema.identities()
    state = TableState(
        id=table.id,
        origin=naming.origin,
        prefix=os.fsencode(naming.prefix),
        version=table.version,
        files=_fingerprint(live),
        columns={} if columns == _last_columns(known) else columns,
        compacted=compacted,
    )
    return ConsumedFiles(tables=[state]).SerializeToString()


def unread_of_table(
    table: PinnedTable,
    live: list[InputFile],
    selector: ExampleSelector,
    naming: Naming,
    used: Collection[str] | None,
) -> Unread:
    """`live` has the files of the pinned version. Any change but an append raises NotAppendedError."""
    token = ConsumedFiles.FromString(selector.resumption_token.value)
    place = naming.origin, os.fsencode(naming.prefix)
    states = [one for one in token.tables if one.id == table.id or (one.origin, one.prefix) == place]
    if states and states[-1].id != table.id:
        raise NotAppendedError("it has been replaced by another table")
    _check_columns(_last_columns(states), table.schema.identities(), used)
    unread, compacted = _unread(table, live, selector, token, naming, states[-1] if states else None)
    noted = file_token(Consumed.of(file, naming, file.checksum) for file in compacted)
    return replace(unread, noted=noted + state_token(table, live, naming, states, len(compacted)))


def _unread(
    table: PinnedTable,
    live: list[InputFile],
    selector: ExampleSelector,
    token: ConsumedFiles,
    naming: Naming,
    state: TableState | None,
) -> tuple[Unread, list[InputFile]]:
    """Also returns the files that a compaction has made of rows that are read, now or before, from others."""
    prefix = os.fsencode(naming.prefix)
    names = list(zip(map(naming.without_partitions, token.read.name), token.read.origin, strict=True))

    def key(name: str) -> bytes:
        return prefix + os.fsencode(name)

    # The state is of this table, wherever it lay. Without one, only the folder tells whose files were read.
    here = {name for name, origin in names if origin == naming.origin and name.startswith(prefix)}
    if state:
        read = {name for name, _ in names}
        if _fingerprint(file for file in live if key(file.name) in read) == state.files:
            return Unread([file for file in live if key(file.name) not in read], {}, []), []
    elif here <= {key(file.name) for file in live}:
        unread = unread_files(selector, live, naming)
        if not any(entry_of(file).deletes for file in set(live) - set(unread.files)):
            return unread, []

    appended = table.appended_since(state.version if state else None)
    logged = [file for file in appended if key(table.name_of(file.path)) not in here]
    _check_stored(table, [file.path for file in logged])
    unread = unread_files(selector, table.find(logged), naming)
    covered = here | {key(file.name) for file in unread.files}
    return unread, [file for file in live if key(file.name) not in covered]


def _check_stored(table: PinnedTable, paths: Sequence[str]) -> None:
    for path, found in zip(paths, map_paths(filesystem.stat, paths), strict=True):
        if not found:
            raise NotAppendedError(f"{table.name_of(path)} was appended, and is gone before it could be read")


def _last_columns(states: Sequence[TableState]) -> dict[str, str]:
    return next((dict(state.columns) for state in reversed(states) if state.columns), {})


def _check_columns(before: dict[str, str], now: dict[str, str], used: Collection[str] | None) -> None:
    for name, identity in sorted(before.items()):
        if now.get(name, identity) != identity:
            raise NotAppendedError(f"the name {quote(name)} has passed to another column")
        if name not in now and (used is None or name in used):
            raise NotAppendedError(f"the column {quote(name)} has been renamed or dropped")


def _fingerprint(files: Iterable[InputFile]) -> bytes:
    hasher = hashlib.sha256()
    for parts in sorted([file.name, *(one.name for one in entry_of(file).deletes)] for file in files):
        hasher.update(os.fsencode("\0".join(parts) + "\0\0"))
    return hasher.digest()[:16]
