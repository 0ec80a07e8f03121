"""dataset_to_bigtable, judged by Google's client and by plain SQL."""

import time

import pytest
import tensorflow as tf
from grpc import StatusCode

from slicebeam.tf import dataset_to_bigtable
from tests.support.emulator import create_table, read_cells
from tests.support.proxy import Fault

Dataset = tf.data.Dataset


@pytest.fixture
def cloud(bigtable_url):
    create_table(bigtable_url, ["f", "g"])
    return bigtable_url


@pytest.fixture(params=["sqlite", "bigtable"])
def url(request, tmp_path):
    return f"sqlite:{tmp_path}/t" if request.param == "sqlite" else request.getfixturevalue("cloud")


def numbered(count):
    return Dataset.range(count).map(lambda n: ("k" + tf.as_string(n), tf.as_string(n)))


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_any_bytes_arrive_unchanged_at_the_given_time(url, wrap):
    dataset = Dataset.from_tensor_slices(([b"a\0", b"\xff"], ([b"", b"x\0"], [b"\x80", b"y"])))

    @wrap
    def write(data, milliseconds):
        dataset_to_bigtable(data, url, ["f", "g"], [b"\xfe", ""], milliseconds)

    write(dataset, tf.constant(1_700_000_000_123))
    at = 1_700_000_000_123_000
    assert read_cells(url) == {
        (b"a\0", "f", b"\xfe"): [(at, b"")],
        (b"a\0", "g", b""): [(at, b"\x80")],
        (b"\xff", "f", b"\xfe"): [(at, b"x\0")],
        (b"\xff", "g", b""): [(at, b"y")],
    }


def test_the_default_timestamp_is_the_servers(url):
    before = time.time_ns() // 10**6 * 1000
    dataset_to_bigtable(numbered(1), url, ["f"], ["n"])
    (((stamp, _),),) = read_cells(url).values()
    assert before <= stamp <= time.time_ns() // 1000


def test_requests_hold_100_rows_unless_told_otherwise(proxy, cloud):
    for keywords, sizes in [({}, [50, 100, 100]), ({"batch_rows": 125}, [125, 125])]:
        proxy.forget()
        dataset_to_bigtable(numbered(250), cloud, ["f"], ["n"], 0, **keywords)
        assert sorted(len(call.keys) for call in proxy.seen("MutateRows")) == sizes
    assert read_cells(cloud) == {(b"k%d" % n, "f", b"n"): [(0, b"%d" % n)] for n in range(250)}


def test_an_empty_dataset_sends_nothing(proxy, bigtable_url):
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)no such table.*create_table=True"):
        dataset_to_bigtable(numbered(0), bigtable_url, ["f"], ["n"])
    dataset_to_bigtable(numbered(0), bigtable_url, ["f"], ["n"], create_table=True)
    assert (read_cells(bigtable_url), proxy.seen("MutateRows")) == ({}, [])


def test_an_unanswered_entry_under_server_time_is_reported_and_not_resent(proxy, cloud):
    proxy.inject("MutateRows", Fault(cut_after=7), calls=[0])
    with pytest.raises(tf.errors.UnknownError, match='"k7"'):
        dataset_to_bigtable(numbered(10), cloud, ["f"], ["n"])
    assert len(proxy.seen("MutateRows")) == 1
    assert [len(versions) for versions in read_cells(cloud).values()] == [1] * 10


def test_an_unanswered_entry_with_a_timestamp_is_resent(proxy, cloud):
    proxy.inject("MutateRows", Fault(cut_after=7), calls=[0])
    dataset_to_bigtable(numbered(10), cloud, ["f"], ["n"], 5)
    assert proxy.seen("MutateRows")[1].keys == [b"k7", b"k8", b"k9"]


def test_a_refused_row_is_named(proxy, cloud):
    proxy.inject("MutateRows", Fault(entries={2: StatusCode.INVALID_ARGUMENT}))
    with pytest.raises(tf.errors.InvalidArgumentError, match='"k2"'):
        dataset_to_bigtable(numbered(5), cloud, ["f"], ["n"])


def test_an_empty_key_is_named_by_its_place_in_the_dataset(tmp_path):
    dataset = numbered(6000).concatenate(Dataset.from_tensors(("", "v")))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"element 6000 .*the row key is empty"):
        dataset_to_bigtable(dataset, f"sqlite:{tmp_path}/t", ["f"], ["n"])


def undeclared_vectors():
    return Dataset.from_generator(
        lambda: [("k", ["a", "b"])], output_signature=(tf.TensorSpec(None, tf.string),) * 2
    )


WRONG = {
    "column_families: this must be a vector": {"column_families": "f"},
    "columns: this must be a vector": {"columns": [["n"]]},
    r"len\(column_families\) != len\(columns\)": {"columns": ["n", "m"]},
    "columns: there are 0": {
        "column_families": [],
        "columns": [],
        "dataset": lambda: Dataset.from_tensors("k"),
    },
    "named twice": {"column_families": ["f", "f"], "columns": ["n", "n"]},
    "cannot be the name of a column family": {"column_families": ["f f"]},
    "has 16,385 bytes": {"columns": ["n" * 16385]},
    "timestamp must be >= -1 .* but is -2": {"timestamp": -2},
    "but is 4611686018427387904": {"timestamp": 2**62},
    "timestamp: this must be a scalar": {"timestamp": [1]},
    "not a valid project id": {"table": "bigtable:///i/t"},
    "not a valid instance id": {"table": "bigtable://p//t"},
    "not a valid table id": {"table": "bigtable://p/i/"},
    "max_receive_message_size is 0": {"max_receive_message_size": 0},
    "has 1 tensor, but": {"dataset": lambda: Dataset.from_tensors("k")},
    "has 3 tensors, but": {"dataset": lambda: Dataset.from_tensors(("k", "a", "b"))},
    "tensor 1 is not a string": {"dataset": lambda: Dataset.from_tensors(("k", 1))},
    "tensor 0 is not a scalar": {"dataset": lambda: Dataset.from_tensors((["k"], "a"))},
    "tensor 1 is not a scalar": {"dataset": undeclared_vectors},
}


@pytest.mark.parametrize("message", WRONG)
def test_a_wrong_argument_is_refused_before_any_row(proxy, cloud, message):
    arguments = {"table": cloud, "column_families": ["f"], "columns": ["n"]} | WRONG[message]
    dataset = arguments.pop("dataset", lambda: Dataset.from_tensors(("k", "v")))()
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        dataset_to_bigtable(dataset, **arguments)
    assert not proxy.seen("MutateRows")


def test_arguments_of_another_type_are_refused():
    with pytest.raises(TypeError, match="dataset is of type list"):
        dataset_to_bigtable([("k", "v")], "sqlite:t", ["f"], ["n"])
    with pytest.raises(TypeError, match="whole milliseconds"):
        dataset_to_bigtable(numbered(1), "sqlite:t", ["f"], ["n"], 1.5)
