"""The columns of a source that no job describes yet."""

from collections import Counter
from collections.abc import Iterator, Sequence

from slicebeam._base.sizes import chosen_sizes
from slicebeam._columns.batch import Batch, OnReject, rebatch
from slicebeam._columns.types import ValueType
from slicebeam.pipeline._cli.hot_keys import is_id
from slicebeam.query._connectors.listing import group_inputs
from slicebeam.query._formats.partition_folders import with_partitions
from slicebeam.query._interface.connector import Connector
from slicebeam.query._interface.file_format import ColumnTypes, Unusable
from slicebeam.query._interface.source import InputFile, Source


def read_all(source: Source, files: Sequence[InputFile], on_reject: OnReject) -> Iterator[Batch]:
    for shard in group_inputs(files, chosen_sizes()):
        yield from rebatch(source.read(shard, on_reject))


def stored_columns(connector: Connector) -> ColumnTypes:
    """Each column's type, such that the usable ones make rows together. This may read all the input."""
    columns = _of_results(connector) if connector.kind == "results" else connector.columns()
    if connector.kind == "iceberg":  # Its partitions are among its columns, or only derived from them.
        return columns
    has_rows = any(isinstance(kind, ValueType) for kind in columns.values())
    return with_partitions(columns, connector.files, thorough=True) if has_rows else columns


def _of_results(connector: Connector) -> ColumnTypes:
    source = connector.open(None, aligned=False)
    lengths: Counter[str] = Counter()
    for batch in read_all(source, connector.files, lambda _: None):
        lengths.update({name: len(column) for name, column in batch.columns.items()})
    return _as_rows({output.name: output.type for output in source.outputs}, lengths)


def _as_rows(types: dict[str, ValueType], lengths: Counter[str]) -> ColumnTypes:
    """Vectors are flat. One that is several times as long as the id, or the others, is taken to have a width."""

    def fitted(name: str, rows: int) -> ValueType | Unusable:
        width, rest = divmod(lengths[name], rows)
        if rest or not width or (width > 1 and types[name].is_text):
            return Unusable(f"has a length of {lengths[name]:,}, and there are {rows:,} rows")
        return ValueType(types[name].name, width if width > 1 else None)

    def fit(rows: int) -> tuple[bool, int, int]:
        return rows > 1, sum(isinstance(fitted(name, rows), ValueType) for name in types), rows

    of_ids = {length for name, length in lengths.items() if is_id(name)} - {0}
    rows = max(of_ids or set(lengths.values()) - {0}, key=fit, default=0)
    return {name: fitted(name, rows) for name in types} if rows else types
