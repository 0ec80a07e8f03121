"""Compares a source's files with what the logs of Iceberg, Hudi, Paimon, Spark streaming and Hive say of them.

Each function tells why the files do not give the table's rows, or returns None. A log's folder has a plain name
in some formats, so None also means that this is no such table.
"""

import gzip
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

from slicebeam._base.text import plural, quote
from slicebeam._storage import filesystem
from slicebeam.errors import DataError
from slicebeam.query._connectors.table_formats.table_folder import TableFolder

# A file group, a write token and the commit's time.
HUDI_FILE = r"(?P<group>[^/_]+)_\d+-\d+-\d+_(?P<instant>\d{14,17})\.\w+"
ICEBERG_METADATA = re.compile(r"(?:v(\d+)|(\d+)-[-\w]+)(?:\.gz)?\.metadata\.json(?:\.gz)?")
_ICEBERG_DATA = (".parquet", ".orc", ".avro", ".puffin")
_HIVE_FOLDER = re.compile(r"(.*/)?(base|delta|delete_delta)_(\d{7})(?:_(\d{7}))?(?:_\d{4})?(?:_v\d+)?/")


def iceberg_fault(table: TableFolder) -> str | None:
    """The files' names are in Avro manifests, but the current snapshot's totals tell whether all files count."""
    versions = [(iceberg_version(name), name) for name in table.log if ICEBERG_METADATA.fullmatch(name)]
    if not versions:
        return None
    metadata = _json(table.read("metadata/" + max(versions)[1]))
    snapshots = metadata.get("snapshots", [])
    current = next(
        (one for one in snapshots if one["snapshot-id"] == metadata.get("current-snapshot-id")), None
    )
    if current is None:
        return "no commit in its log adds its files"
    if reused := _reused_name(metadata.get("schemas", [])):
        return f"the name {quote(reused)} has stood for different columns"
    totals = current.get("summary", {})
    if int(totals.get("total-delete-files", 0)):
        return "it has delete files, which remove rows from its data files"
    sizes = [
        file.size
        for file in filesystem.list_tree(table.root)
        if file.size
        and file.path.endswith(_ICEBERG_DATA)
        and not re.match(r"metadata/|(.*/)?\.", file.path.removeprefix(table.root))
    ]
    if "total-data-files" not in totals:
        if current is not snapshots[-1] or any(
            one.get("summary", {}).get("operation") != "append" for one in snapshots
        ):
            return "it has been changed in other ways than by appending"
    elif (count := int(totals["total-data-files"])) != len(sizes):
        return f"its log counts {plural(count, 'data file')}, while its folder holds {len(sizes):,}"
    elif int(totals.get("total-files-size", sum(sizes))) != sum(sizes):
        return "its log counts other data files than its folder holds"
    if any(path.startswith("metadata/") for path in table.listed):
        raise DataError(
            f"{table.root.rstrip('/')}: this is an Iceberg table, whose metadata is not read.\n"
            f"Make this folder the whole source, with pip install 'slicebeam[iceberg]'. "
            f"Or, since all its data files count, give their folder: {table.root}data."
        )
    return None


def iceberg_version(metadata_name: str) -> int:
    return int(re.findall(r"\d+", metadata_name)[0])


def _reused_name(schemas: Iterable[Any]) -> str | None:
    """Iceberg finds a column by its id, and a plain reader by its name."""
    ids: dict[str, int] = {}
    fields = (field for schema in schemas for field in schema["fields"])
    return next((one["name"] for one in fields if ids.setdefault(one["name"], one["id"]) != one["id"]), None)


def _json(content: bytes) -> Any:
    return json.loads(unzipped(content))


def unzipped(content: bytes) -> bytes:
    try:
        return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError("damaged gzip") from error


def hudi_fault(table: TableFolder) -> str | None:
    timeline = [*table.log, *table.folders.names(table.root + ".hoodie/timeline/")]
    if any(name.endswith(".replacecommit") for name in timeline):
        return "a commit has replaced some of its files"
    started = {
        found[0]
        for name in timeline
        if name.endswith((".requested", ".inflight")) and (found := re.match(r"\d+", name))
    }
    unfinished = started - {
        found[0] for name in timeline if name.endswith("commit") and (found := re.match(r"\d+", name))
    }
    groups = set()
    for path in table.listed:
        folder, _, name = path.rpartition("/")
        named = re.fullmatch(HUDI_FILE, name)
        if not named or named["instant"] in unfinished:
            return f"no commit in its log adds {path}"
        if (folder, named["group"]) in groups:
            return f"it holds several versions of the rows in {path}"
        groups.add((folder, named["group"]))
    for folder in sorted({folder for folder, _ in groups}):
        if any(
            re.match(r"\..+\.log\.\d", name)
            for name in table.folders.names(filesystem.join(table.root + folder, ""))
        ):
            return "it has log files, which change the rows of its data files"
    return None


def paimon_fault(table: TableFolder) -> str | None:
    numbers = [int(found[1]) for name in table.log if (found := re.fullmatch(r"snapshot-(\d+)", name))]
    if not numbers or not any(re.search(r"(^|/)bucket-\d+/", path) for path in table.listed):
        return None
    if min(numbers) > 1:
        return "its first snapshots have expired, so its log no longer tells whether rows were removed"
    for number in sorted(numbers, reverse=True):
        snapshot = _json(table.read(f"snapshot/snapshot-{number}"))
        if snapshot["commitKind"] not in ("APPEND", "ANALYZE") or (snapshot.get("deltaRecordCount") or 0) < 0:
            return "it has been changed in other ways than by appending"
    if _json(table.read("schema/schema-0")).get("primaryKeys"):
        return "it has a primary key, so its files hold changes and not rows"
    return None


def stream_fault(table: TableFolder) -> str | None:
    """A compacted batch includes all before it. Paths are absolute, so only the unique names are compared."""
    batches = {
        int(name.partition(".")[0]): name
        for name in sorted(table.log)
        if re.fullmatch(r"\d+(\.compact)?", name)
    }
    first = max((number for number, name in batches.items() if name.endswith(".compact")), default=0)
    counts = {}
    for number in sorted(number for number in batches if number >= first):
        for line in table.read("_spark_metadata/" + batches[number]).splitlines()[1:]:
            entry = json.loads(line)
            counts[unquote(entry["path"]).rpartition("/")[2]] = entry.get("action") != "delete"
    stray = (path for path in table.listed if batches and not counts.get(path.rpartition("/")[2]))
    return next((f"no batch in _spark_metadata adds {path}" for path in stray), None)


def hive_fault(folders: Iterable[str]) -> tuple[str, str] | None:
    """Given the folders of the source's files, returns the faulty table or partition and its fault, or None.

    A folder's name has the range of writes that it holds. A base holds all writes up to its number.
    """
    ranges = defaultdict(set)
    plain = set()
    for folder in sorted(folders):
        found = _HIVE_FOLDER.fullmatch(folder)
        if not found:
            plain.add(folder)
        elif found[2] == "delete_delta":
            return found[1] or "", "a delete_delta folder removes some of its rows"
        else:
            first, last = (
                (0, int(found[3])) if found[2] == "base" else (int(found[3]), int(found[4] or found[3]))
            )
            ranges[found[1] or ""].add((first, last))
    for parent, writes in ranges.items():
        # Files beside the folders date from before the first write.
        ordered = sorted([*writes, *[(0, 0)] * (parent in plain)])
        if any(later[0] <= earlier[1] for earlier, later in pairwise(ordered)):
            return parent, "a base or compacted delta folder replaces files that are still there"
    return None
