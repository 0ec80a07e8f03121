"""Finds and loads the current metadata of an Iceberg table: from its folder, its metadata file or its catalog."""

from collections.abc import Sequence
from urllib.parse import unquote

from pyiceberg import exceptions
from pyiceberg.catalog import load_catalog
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.table import Table
from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil

from slicebeam._base.text import quote
from slicebeam._storage import filesystem
from slicebeam._storage.filesystem import FileInfo
from slicebeam.errors import DataError, JobError, UnavailableError
from slicebeam.query._connectors.lake.iceberg_io import Locations, ReadOnlyIO, plain_path, read_logged
from slicebeam.query._connectors.lake.table import cause_of, reading_log
from slicebeam.query._connectors.table_formats.other_logs import ICEBERG_METADATA, iceberg_version, unzipped

_NOT_FOUND = exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError
_DENIED = exceptions.UnauthorizedError, exceptions.ForbiddenError, exceptions.OAuthError


def load_table(place: str, metadata_files: Sequence[FileInfo]) -> tuple[Table, Locations]:
    """`metadata_files` are those in the table's folder, if `place` is that."""
    if place.lower().startswith("iceberg://"):
        path, metadata = _from_catalog(place)
        locations = Locations(place)
    else:
        path = _current(place, metadata_files) if metadata_files else place
        metadata = _load(path)
        locations = _locations(path, metadata)
    return Table(("table",), metadata, path, ReadOnlyIO(locations), NoopCatalog("none")), locations


def _load(path: str) -> TableMetadata:
    with reading_log(path, "pyiceberg"):
        return TableMetadataUtil.parse_raw(unzipped(read_logged(path)).decode())


def _current(folder: str, files: Sequence[FileInfo]) -> str:
    """Only a catalog knows for sure. The highest number is taken, unless the folder gives reason to doubt it."""
    names = {file.path: file.path.rpartition("/")[2] for file in files}
    numbers = {
        path: iceberg_version(name) for path, name in names.items() if ICEBERG_METADATA.fullmatch(name)
    }
    lowest, highest = min(numbers.values()), max(numbers.values())
    current, *rivals = sorted(path for path, number in numbers.items() if number == highest)
    rivals += sorted(names.keys() - numbers.keys())
    # A table that was dropped and created again starts its numbers anew, beside the old files.
    firsts = [path for path, number in numbers.items() if number == lowest]
    newest = max(files, key=lambda file: file.modified_ns).path
    if suspects := sorted({newest, *(firsts if len(firsts) > 1 else ())} - {current}):
        own = table_id(_load(current))
        rivals += [path for path in suspects if table_id(_load(path)) != own]
    if rivals:
        raise DataError(
            f"{folder}: the table's folder does not tell whether {names[current]} or "
            f"{names[rivals[0]]} is its current metadata.\n"
            "Name the table as iceberg://CATALOG/NAMESPACE/TABLE, or give the right metadata file as the source."
        )
    return current


def table_id(metadata: TableMetadata) -> str:
    # The first format version need not have one, and pyiceberg then makes one up.
    return str(metadata.table_uuid) if "table_uuid" in metadata.model_fields_set else ""


def _locations(path: str, metadata: TableMetadata) -> Locations:
    folder, is_in_table, _ = path.rpartition("/metadata/")
    moved = Locations(folder, filesystem.join(plain_path(metadata.location), ""), folder + "/")
    lists = [plain_path(snapshot.manifest_list) for snapshot in metadata.snapshots[-1:]]
    # A metadata file may also be kept apart from its table.
    if is_in_table and all(
        one.startswith(moved.written) and filesystem.stat(moved.path(one)) for one in lists
    ):
        return moved
    return Locations(path)


def _from_catalog(address: str) -> tuple[str, TableMetadata]:
    name, *identifier = parts = [unquote(part) for part in address.partition("://")[2].split("/")]
    # pyiceberg would repeat a "USER:PASSWORD@" in its advice.
    if len(parts) < 3 or not all(parts) or "@" in name:
        raise JobError(f"{address}: this names no table.\nWrite iceberg://CATALOG/NAMESPACE/TABLE.")
    try:
        # An SQL catalog would otherwise create its own tables, and a source is only read.
        with load_catalog(name, init_catalog_tables="false") as catalog:
            table = catalog.load_table(tuple(identifier))
    except _NOT_FOUND as error:
        raise JobError(f"{address}: the catalog has no such table.\nCheck its namespace and name.") from error
    except (ValueError, ImportError, exceptions.NotInstalledError, *_DENIED) as error:
        raise JobError(
            f"{address}: the catalog {quote(name)} cannot be used ({cause_of(error)}).\n"
            "Set it up for pyiceberg, in .pyiceberg.yaml or in PYICEBERG_CATALOG__ variables."
        ) from None
    except Exception as error:  # Each kind of catalog has its own client, with its own errors.
        raise UnavailableError(
            f"{address}: the catalog did not give the table ({cause_of(error)}).\n"
            "Check the catalog and its settings, and run again."
        ) from None
    return table.metadata_location, table.metadata
