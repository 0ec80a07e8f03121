"""Reads a table as a job's launcher and workers would, without the rest of a job."""

import pickle
import sys
from contextlib import contextmanager
from pathlib import Path

from slicebeam._base.sizes import chosen_sizes
from slicebeam._columns.batch import refuse
from slicebeam.query._connectors.listing import group_inputs
from slicebeam.query._connectors.registry import connect
from slicebeam.query._interface.connector import SourceSpec
from slicebeam.query._plans.declared_outputs import parse_outputs
from tests.support import counting_storage


def read(source, outputs=None, on_reject=refuse, shard_bytes=1 << 30, **keys):
    """Each output's values. What would cross to a worker is pickled."""
    outputs = {name: {} for name in outputs} if isinstance(outputs, list) else outputs
    connector = connect(SourceSpec(str(source), "/", **keys))
    opened = pickle.loads(pickle.dumps(connector.open(parse_outputs(outputs, "test"), aligned=True)))
    columns = {output.name: [] for output in opened.outputs}
    for group in group_inputs(connector.files, chosen_sizes()):
        for shard in opened.split(group, shard_bytes):
            for batch in opened.read(pickle.loads(pickle.dumps(shard)), on_reject):
                for name, column in batch.columns.items():
                    columns[name] += column.to_pylist()
    return columns


def rows(source, outputs=None, **keys):
    """Sorted by the first output, since files have random names."""
    return sorted(zip(*read(source, outputs, **keys).values(), strict=True), key=lambda row: row[0])


@contextmanager
def without(library):
    """Within the block, a library that has been imported seems not to be installed."""
    installed, sys.modules[library] = sys.modules[library], None
    try:
        yield
    finally:
        sys.modules[library] = installed


@contextmanager
def in_bucket(root):
    """Yields the address of a copy of the folder, in a stand-in for Cloud Storage."""
    with counting_storage.running() as store:
        for path in filter(Path.is_file, root.rglob("*")):
            store.put(f"t/{path.relative_to(root)}", path.read_bytes())
        yield f"{counting_storage.URL}/t"
