"""Compares a source's files with those that a Delta table's log counts."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from slicebeam._storage import filesystem
from slicebeam.query._connectors.table_formats.table_folder import TableFolder

LOG = "_delta_log/"
_COMMIT = re.compile(r"\d{20}\.json")
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10})|(\.[-\w]+))?\.(?:parquet|json)")
_COLUMNS = ["add.path", "add.deletionVector", "remove.path", "metaData.configuration", "sidecar.path"]


def fault(table: TableFolder) -> str | None:
    """Returns why the listed files do not give the table's rows, or None if they do."""
    names = needed(table.log)
    if not names:
        return None
    # By path: whether the file has a deletion vector.
    live: dict[str, bool] = {}
    removed: set[str] = set()
    settings: dict[str, str] = {}
    for name in names:
        actions = list(_actions(table, name))
        gone = {_within(table, one["remove"]["path"]) for one in actions if one.get("remove")}
        removed |= gone
        # A checkpoint's removals are history. A commit may remove a file and add it again, in either order.
        for path in gone if _COMMIT.fullmatch(name) else ():
            live.pop(path, None)
        for action in actions:
            if added := action.get("add"):
                live[_within(table, added["path"])] = bool(added.get("deletionVector"))
            if metadata := action.get("metaData"):
                settings = dict(metadata.get("configuration") or {})
    if settings.get("delta.columnMapping.mode", "none").lower() != "none":
        return "it has column mapping, so its files do not hold the columns' names"
    for path in table.listed:
        if live.get(path):
            return f"a deletion vector removes rows from {path}"
    for path in table.listed:
        if path not in live and path in removed:
            return f"its log has removed {path}"
        if path not in live and path.endswith(".parquet"):
            return f"no commit in its log adds {path}"
    return _absent(table, sorted(live.keys() - table.listed))


def is_version(name: str) -> bool:
    """Whether a file in the log's folder is a commit or a checkpoint."""
    return bool(_COMMIT.fullmatch(name) or _CHECKPOINT.fullmatch(name))


def needed(log: Sequence[str]) -> list[str]:
    """The files of the latest whole checkpoint, and the commits after it."""
    parts = defaultdict(list)
    for name in sorted(log):
        if found := _CHECKPOINT.fullmatch(name):
            parts[found[1], int(found[2] or 1), found[3] or ""].append(name)
    latest = max((key for key, names in parts.items() if len(names) == key[1]), default=("", 0, ""))
    return parts[latest] + sorted(name for name in log if _COMMIT.fullmatch(name) and name[:20] > latest[0])


def _actions(table: TableFolder, name: str) -> Iterator[dict[str, Any]]:
    content = table.read(LOG + name)
    for action in commit_actions(content) if name.endswith(".json") else _rows(content):
        yield action
        if sidecar := action.get("sidecar"):
            yield from _rows(table.read(f"{LOG}_sidecars/{unquote(sidecar['path']).rpartition('/')[2]}"))


def commit_actions(content: bytes) -> Iterator[dict[str, Any]]:
    return (json.loads(line) for line in content.splitlines() if line.strip())


def _rows(content: bytes) -> list[dict[str, Any]]:
    import pyarrow.parquet as pq  # Listing a source that is no table should not wait for this.

    try:
        return pq.ParquetFile(pa.BufferReader(content)).read(_COLUMNS, use_threads=False).to_pylist()
    except (OSError, pa.ArrowNotImplementedError) as error:
        raise ValueError("not a checkpoint") from error


def _within(table: TableFolder, uri: str) -> str:
    """The path within the table. That of a file which lies elsewhere stays absolute."""
    return whole_path(table.root, uri).removeprefix(table.root)


def whole_path(root: str, uri: str) -> str:
    path = re.sub(r"^file:/+", "/", unquote(uri))
    return path if path.startswith("/") or filesystem.is_remote(path) else root + path


def _absent(table: TableFolder, unlisted: Sequence[str]) -> str | None:
    """Reports a file that the log adds but the folder lacks.

    A glob or a newer commit also leaves files unlisted. Those files exist, so a fresh listing tells them apart.
    """
    if not unlisted or not table.root.startswith(table.folders.top):
        return None
    stored = {file.path.removeprefix(table.root) for file in filesystem.list_tree(table.root)}
    return next(
        (f"its log adds {path}, which is not in its folder" for path in unlisted if path not in stored), None
    )
