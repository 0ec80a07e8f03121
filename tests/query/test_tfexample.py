import pytest

from slicebeam import DataError
from slicebeam._columns.types import ValueType
from slicebeam.query._connectors.listing import list_inputs
from slicebeam.query._formats.records.tfrecord import write_records
from slicebeam.query._interface.file_format import OpenRequest, Unusable
from slicebeam.query._interface.source import Declared
from slicebeam.query._sources.opening import open_format
from tests.support.results import read_batches, read_columns


def example(**features):
    """Each feature is (kind, values), or None for one of no kind."""
    import tensorflow as tf

    message = tf.train.Example()
    for name, given in features.items():
        feature = message.features.feature[name]
        if given:
            values = getattr(feature, f"{given[0]}_list")
            values.SetInParent()
            values.value.extend(given[1])
    return message.SerializeToString()


def row(number, **features):
    return example(id=("int64", [number + 2]), **features)


def write(path, *records):
    write_records(str(path), records)
    return path


def test_the_taxi_examples_equal_what_tensorflow_reads(shared):
    import tensorflow as tf

    path = shared / "public" / "taxi_examples.tfrecord.gz"
    records = tf.data.TFRecordDataset(str(path), "GZIP").batch(10**6).get_single_element()
    names = set(tf.train.Example.FromString(records[0].numpy()).features.feature) - {"pickup_census_tract"}
    with pytest.raises(DataError, match='"pickup_census_tract" is never set'):
        read_columns(path)
    columns = read_columns(path, [Declared(name, name) for name in names])
    assert len(columns) == 17
    for name, found in columns.items():
        dtype = {str: tf.string, float: tf.float32, int: tf.int64}[type(next(filter(None, found)))]
        expected = tf.io.parse_example(records, {name: tf.io.RaggedFeature(dtype)})[name].to_list()
        assert [[] if v is None else [v.encode() if dtype == tf.string else v] for v in found] == expected


def test_a_missing_empty_or_kindless_feature_is_null(tmp_path):
    absent = [{}, {"v": None}, {"v": ("float", [])}, {"v": ("bytes", [])}]
    records = [row(0, **one) for one in absent] + [row(0, v=("float", [0.5, 1]))]
    assert read_columns(write(tmp_path / "f", *records))["v"] == [None] * 4 + [[0.5, 1]]


def test_a_bad_record_is_rejected_by_number_and_its_neighbours_are_kept(tmp_path):
    path = write(tmp_path / "f.gz", row(0), b"\n\xff", example(id=("float", [0.5])), row(3))
    for declared in (None, [Declared("id", "id")]):
        rejects = []
        assert read_columns(path, declared, rejects.append, implicit=["_row"]) == {
            "id": [2, 5],
            "_row": [0, 3],
        }
        assert [(reject.place.record, reject.reason) for reject in rejects] == [
            (1, "the record is not a tf.Example"),
            (2, 'feature "id" holds float, but int64 in earlier records'),
        ]


def test_types_are_those_that_every_record_fits(tmp_path):
    first = row(0, text=("bytes", ["é".encode()]), raw=("bytes", [b"a"]), ragged=("int64", [1]), never=None)
    second = row(1, raw=("bytes", [b"\xff"]), ragged=("int64", [1, 2]), mixed=("float", [1]))
    files = list_inputs(str(write(tmp_path / "f", first, second, row(2, mixed=("int64", [1])))))
    assert open_format("tfexample", OpenRequest(files, None, thorough=True))[1] == {
        "id": ValueType("int64"),
        "text": ValueType("string"),
        "raw": ValueType("bytes"),
        "ragged": ValueType("int64", is_list=True),
        "never": Unusable("is never set"),
        "mixed": Unusable("holds different kinds of values in different records"),
    }


def test_a_feature_first_seen_late_is_refused_or_read_but_never_dropped(tmp_path):
    path = write(tmp_path / "f", *[row(0)] * 10_000, row(1, late=("int64", [-1])), row(2, late=None))
    with pytest.raises(DataError, match='record 10000: feature "late" is not in the first records'):
        read_columns(path)
    assert read_columns(path, [Declared("late", "late", "uint64")])["late"][-3:] == [None, 2**64 - 1, None]
    with pytest.raises(DataError, match='Did you mean "late"'):
        read_columns(path, [Declared("lates", "lates", "int64")])


def test_a_large_plain_file_is_split_and_keeps_its_row_numbers(tmp_path, set_sizes):
    set_sizes(shard_bytes=200)
    path = write(tmp_path / "f", *map(row, range(30)))
    assert len(read_batches(path)) > 3
    assert read_columns(path, implicit=["_row"]) == {"id": list(range(2, 32)), "_row": list(range(30))}
