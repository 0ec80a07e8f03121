"""Lists and JSON through the public transforms."""

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from slicebeam.errors import DataError
from slicebeam.transforms import AppendSlices, MergeAppendedSlices, ReadExampleQueries
from slicebeam.transforms._elements import Gatherer
from tests.support import stock


def merged(tmp_path, rows, types=None):
    with beam.Pipeline("FnApiRunner") as pipeline:
        _ = pipeline | rows | AppendSlices(tmp_path / "shards", types) | MergeAppendedSlices(tmp_path / "out")
    return {name: values.tolist() for name, values in stock.load(tmp_path / "out").items()}


def test_a_list_that_was_read_stays_one_though_its_rows_have_one_length(tmp_path):
    pq.write_table(pa.table({"x": [[1, 2], [3, 4]], "j": ["[ 1 ]", "2"]}), tmp_path / "data")
    rows = ReadExampleQueries(tmp_path / "data", {"x": {"list": True}, "j": "json"})
    assert merged(tmp_path, rows) == {
        "x/row_splits": [0, 2, 4],
        "x/values": [1, 2, 3, 4],
        "j": [b"[1]", b"2"],
    }


def test_dicts_take_lists_and_json_from_their_types(tmp_path):
    rows = beam.Create([{"x": ["a"], "j": {"b": 1, "a": [2.0]}}, {"x": [], "j": '"text"'}], reshuffle=False)
    tensors = merged(tmp_path, rows, {"x": {"type": "string", "list": True}, "j": "json"})
    assert tensors == {"x/row_splits": [0, 1, 1], "x/values": [b"a"], "j": [b'{"a":[2],"b":1}', b'"text"']}


def test_an_untyped_ragged_column_is_told_how_to_be_a_list():
    with pytest.raises(DataError, match='"list": True'):
        Gatherer(None, "AppendSlices").add(pa.table({"x": [[1], [2, 3]]}))
