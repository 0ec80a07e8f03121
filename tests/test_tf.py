"""The TensorFlow ops, eagerly and in graphs, against stock SaveSlices and RestoreV2."""

import time

import numpy as np
import pytest
import tensorflow as tf

from slicebeam import checkpoint
from slicebeam.protos.plan_pb2 import ExampleSelector
from slicebeam.tf import append_slices, example_selector_fuser, merge_appended_slices
from tests.support import stock


@pytest.fixture(params=["eager", "function"])
def run(request):
    return lambda body: body() if request.param == "eager" else tf.function(body, autograph=False)()


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "data.ckpt")


def test_every_dtype_merges_to_the_bytes_of_save_slices(run, tmp_path):
    numbers = "float16 float32 float64 int8 int16 int32 int64 uint8 uint16 complex64 complex128 bool"
    tensors = {name: tf.constant(np.arange(6).reshape(2, 3).astype(name)) for name in numbers.split()}
    tensors |= {kind.name: tf.constant([1, 2], kind) for kind in (tf.qint8, tf.quint8, tf.qint32)}
    tensors |= {"text\0": tf.constant([b"a\0", b"\0\xff\0"]), "scalar": tf.constant(b"\0")}
    tensors |= {"empty": tf.zeros([0, 2]), "quantized scalar": tf.constant(-3, tf.qint8)}
    arguments = {"tensor_names": list(tensors), "shapes_and_slices": [""] * len(tensors)}

    def body():
        append_slices(filename=tmp_path / "ours", data=list(tensors.values()), **arguments)
        merge_appended_slices(filename=tmp_path / "ours")

    run(body)
    tf.raw_ops.SaveSlices(filename=str(tmp_path / "stock"), data=list(tensors.values()), **arguments)
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "stock").read_bytes()


def test_a_graph_loop_a_merge_and_a_restore_run_in_program_order(path):
    total = tf.Variable([0])

    @tf.function
    def save_and_restore(filename, steps):
        for step in tf.range(steps):
            total.assign_add([step])
            append_slices(filename, ["total"], [tf.strings.format("5 {},1", step)], [total])
        with tf.control_dependencies([merge_appended_slices(filename)]):  # TensorFlow never orders RestoreV2.
            return tf.raw_ops.RestoreV2(
                prefix=filename, tensor_names=["total"], shape_and_slices=[""], dtypes=[tf.int32]
            )

    assert save_and_restore(tf.constant(path), tf.constant(5))[0].numpy().tolist() == [0, 1, 3, 6, 10]


def test_nested_calls_and_loops_with_their_own_variables_keep_their_order(path, monkeypatch):
    names = []

    def slower_when_earlier(filename, tensor_names, *_):
        time.sleep(0.01 * (7 - int(tensor_names[0])))
        names.append(int(tensor_names[0]))

    monkeypatch.setattr(checkpoint, "append_slices", slower_when_earlier)
    first, second, third = (tf.Variable(0) for _ in range(3))

    @tf.function
    def save(number, variable):
        append_slices(path, [tf.strings.as_string(number)], [""], [variable])

    @tf.function
    def program():
        append_slices(path, ["0"], [""], [0])
        save(1, first)
        for number in tf.range(2, 5):
            save(number, second)
        if third == 0:
            save(5, third)
        append_slices(path, ["6"], [""], [0])

    program()
    assert names == list(range(7))


def test_a_parallel_dataset_map_appends_every_element(path):
    def save(number):
        append_slices(path, [tf.strings.as_string(number)], [""], [number * 2])
        return number

    assert len(list(tf.data.Dataset.range(20).map(save, num_parallel_calls=4))) == 20
    merge_appended_slices(path)
    assert stock.load(path) == {str(number): number * 2 for number in range(20)}


def test_a_session_runs_the_returned_operations(path):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        with tf.control_dependencies([append_slices(path, ["x"], [""], [7])]):
            merge = merge_appended_slices(path)
        session.run(merge)
    assert stock.load(path) == {"x": 7}


def test_the_fuser_gives_a_scalar_and_keeps_nul_bytes(run):
    selector = ExampleSelector(collection_uri="app:/a\0b")

    def body():
        fused = example_selector_fuser(
            example_selector=selector.SerializeToString(),
            resumption_token_type_url="type.example/Token",
            resumption_token_content=b"\0token\0\0",
        )
        assert fused.shape.rank == 0
        return fused

    found = ExampleSelector.FromString(run(body).numpy())
    selector.resumption_token.type_url = "type.example/Token"
    selector.resumption_token.value = b"\0token\0\0"
    assert found == selector


WRONG_CALLS = {
    "two files": (lambda path: append_slices([path, path], ["x"], [""], [1]), "filename: .*shape"),
    "too few tensors": (lambda path: append_slices(path, ["x", "y"], ["", ""], [1]), "2"),
    "wrong slice": (lambda path: append_slices(path, ["x"], ["4 0,2"], [[1]]), "4 0,2"),
    "no file": (merge_appended_slices, "data.ckpt"),
    "bad selector": (lambda _: example_selector_fuser(b"\xff", "url", b""), "ExampleSelector"),
    "bad type URL": (lambda _: example_selector_fuser(b"", b"\xff", b""), "not UTF-8"),
}


@pytest.mark.parametrize("case", WRONG_CALLS)
def test_a_wrong_call_is_an_invalid_argument_and_writes_nothing(run, path, case):
    call, message = WRONG_CALLS[case]

    def body():
        call(path)

    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        run(body)
    assert not tf.io.gfile.exists(path)


def test_a_bare_tensor_as_data_is_a_type_error(path):
    with pytest.raises(TypeError, match="list of tensors"):
        append_slices(path, ["x"], [""], tf.constant([1]))
