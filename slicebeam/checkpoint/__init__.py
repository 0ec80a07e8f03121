"""TensorFlow checkpoints and appended-slices files. Only reading a V2 checkpoint imports TensorFlow."""

from slicebeam.checkpoint._append import append_slices
from slicebeam.checkpoint._merge import merge_appended_slices
from slicebeam.checkpoint._open import read

__all__ = ["append_slices", "merge_appended_slices", "read"]
