"""Stock TensorFlow, the independent judge of our checkpoints."""

import numpy as np


def load(path):
    import tensorflow as tf

    reader = tf.train.load_checkpoint(str(path))
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


def restore(path, name, dtype):
    import tensorflow as tf

    restored = tf.raw_ops.RestoreV2(
        prefix=str(path), tensor_names=[name], shape_and_slices=[""], dtypes=[dtype]
    )
    return restored[0].numpy()


def save(path, tensors):
    """Writes whole tensors with SaveSlices, and returns the file's bytes."""
    import tensorflow as tf

    data = [tf.constant(value, tf.string if value.dtype == object else None) for value in tensors.values()]
    tf.raw_ops.SaveSlices(
        filename=str(path), tensor_names=list(tensors), shapes_and_slices=[""] * len(data), data=data
    )
    return path.read_bytes()


def assert_same(found, expected):
    assert sorted(found) == sorted(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values, err_msg=name, strict=True)
