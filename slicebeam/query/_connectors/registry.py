"""Finds the connector for a source. Only a job that uses a connector imports its module."""

import importlib
from collections.abc import Iterable

from slicebeam.errors import JobError
from slicebeam.query._connectors.files import FileConnector, matching_files
from slicebeam.query._interface.connector import Connector, SourceSpec

# Each of these modules has `connect(spec)`. By the scheme with which a source starts:
_BY_SCHEME: dict[str, str] = {
    "bigquery": "bigquery.connector",
    "duckdb": "databases.duck",
    "iceberg": "lake.detect",
    "postgres": "databases.postgres",
    "postgresql": "databases.postgres",
    "sqlite": "databases.sqlite",
}
# These are asked about any other source before its files are listed, and answer None unless it is their table.
_BY_PATH: tuple[str, ...] = ("lake.detect",)


def connect(spec: SourceSpec) -> Connector | None:
    """Returns None if nothing matches. Factories serve only jobs, which ask them between these two steps."""
    return connect_to_path(spec) or connect_to_address(spec)


def connect_to_path(spec: SourceSpec) -> Connector | None:
    if table := connect_to_table(spec):
        return table
    if spec.sql is not None or not (files := matching_files(spec)):
        return None
    if spec.version is not None:
        raise JobError('"version" is for a Delta or Iceberg table, and these are plain files.\nRemove it.')
    return FileConnector(spec, files)


def connect_to_table(spec: SourceSpec) -> Connector | None:
    """The table that lies at a path. Its files are Parquet, so another format asks for plain files."""
    is_path = spec.sql is None and not spec.source.lower().startswith("iceberg://")
    return _first(_BY_PATH, spec) if is_path and spec.format in (None, "parquet") else None


def connect_to_address(spec: SourceSpec) -> Connector | None:
    scheme, colon, _ = spec.source.partition(":")
    if colon and scheme.lower() in _BY_SCHEME:
        return _first([_BY_SCHEME[scheme.lower()]], spec)
    if spec.sql is not None:
        raise JobError(
            '"sql" is for a database, and the source names none.\n'
            'Start the source with postgresql://, sqlite: or duckdb:. To filter other sources, use "where".'
        )
    return None


def _first(modules: Iterable[str], spec: SourceSpec) -> Connector | None:
    found = (importlib.import_module(f"{__package__}.{module}").connect(spec) for module in modules)
    return next(filter(None, found), None)
