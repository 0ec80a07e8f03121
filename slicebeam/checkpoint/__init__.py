"""TensorFlow V1 checkpoints and appended-slices files, read and written without TensorFlow."""

__all__: list[str] = []
