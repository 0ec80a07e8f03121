"""Reads a source through `where` and `expr`, without a run."""

from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet as pq

from slicebeam._base.sizes import chosen_sizes
from slicebeam.query._connectors.listing import group_inputs
from slicebeam.query._connectors.registry import connect
from slicebeam.query._interface.connector import SourceSpec
from slicebeam.query._plans.declared_outputs import parse_outputs


@dataclass
class Read:
    types: dict
    columns: dict
    filtered: int = 0
    rejects: list = field(default_factory=list)

    @property
    def rejected_rows(self):
        return sorted(one.place.row for one in self.rejects)


def read(path, where=None, outputs=None, **keys):
    connector = connect(SourceSpec(str(path), "/", where=where, **keys))
    source = connector.open(parse_outputs(outputs, "read"), aligned=True)
    found = Read(
        {one.name: str(one.type) for one in source.outputs}, {one.name: [] for one in source.outputs}
    )
    for group in group_inputs(connector.files, chosen_sizes()):
        for shard in source.split(group, chosen_sizes().shard_bytes):
            for batch in source.read(shard, found.rejects.append):
                found.filtered += batch.filtered
                for name, column in batch.columns.items():
                    column.validate(full=True)
                    found.columns[name] += column.to_pylist()
    return found


def parquet(path, row_group_size=None, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, row_group_size=row_group_size)
    return path


def computed(path, expr, **keys):
    """The type and the values of one expression."""
    found = read(path, outputs={"x": {"expr": expr, **keys}})
    assert not found.rejects
    return found.types["x"], found.columns["x"]
