"""Tells a Delta or Iceberg table by the names in its log's folder, before any library is imported."""

import importlib.util

from slicebeam._base.extras import import_extra
from slicebeam._storage import filesystem
from slicebeam.errors import JobError
from slicebeam.query._connectors import globs
from slicebeam.query._connectors.table_formats import delta_log
from slicebeam.query._connectors.table_formats.other_logs import ICEBERG_METADATA
from slicebeam.query._interface.connector import Connector, SourceSpec

_METADATA_FILE = (".metadata.json", ".metadata.json.gz")


def connect(spec: SourceSpec) -> Connector | None:
    if spec.source.lower().startswith("iceberg://"):
        return _iceberg(spec, spec.source, [])
    if not spec.source or not filesystem.has_store(spec.source):
        return None
    path = spec.resolve(spec.source)
    if path.endswith(_METADATA_FILE) and filesystem.stat(path):
        return _iceberg(spec, path, [])
    if globs.has_wildcard(path) and filesystem.is_remote(path):
        return None
    root = filesystem.join(path, "")
    if log := [file for file in _list(root + delta_log.LOG) if delta_log.is_version(_name(file))]:
        return _delta(spec, root, list(map(_name, log)))
    metadata = [file for file in _list(root + "metadata/") if file.path.endswith(_METADATA_FILE)]
    is_iceberg = any(ICEBERG_METADATA.fullmatch(_name(file)) for file in metadata)
    return _iceberg(spec, root.rstrip("/"), metadata) if is_iceberg else None


def _delta(spec: SourceSpec, root: str, log: list[str]) -> Connector | None:
    # Without the library, a table that was only appended to is still read, as plain files.
    if spec.version is None and not importlib.util.find_spec("deltalake"):
        return None
    import_extra("deltalake", "delta", f"{root.rstrip('/')}: a Delta table")
    from slicebeam.query._connectors.lake import delta

    return delta.connect(spec, root, log)


def _iceberg(spec: SourceSpec, place: str, metadata: list[filesystem.FileInfo]) -> Connector:
    import_extra("pyiceberg", "iceberg", f"{place}: an Iceberg table")
    from slicebeam.query._connectors.lake import iceberg

    return iceberg.connect(spec, place, metadata)


def _list(folder: str) -> list[filesystem.FileInfo]:
    try:
        return filesystem.list_tree(folder, depth=1)
    except JobError:  # Access may end at the source's own files. Listing those reports what matters.
        return []


def _name(file: filesystem.FileInfo) -> str:
    return file.path.rpartition("/")[2]
