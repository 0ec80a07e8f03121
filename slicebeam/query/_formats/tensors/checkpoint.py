"""The `checkpoint` format: V1 checkpoints, appended-slices files and V2 checkpoints."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slicebeam._base.text import quote
from slicebeam._columns import arrays, byte_strings
from slicebeam.checkpoint._chunks.list_pieces import SPLITS_SUFFIX, VALUES_SUFFIX
from slicebeam.checkpoint._chunks.shard_file import VALID_SUFFIX
from slicebeam.checkpoint._formats.opening import open_checkpoint
from slicebeam.checkpoint._formats.stored import Checkpoint, StoredTensor
from slicebeam.errors import DataError
from slicebeam.query._formats.tensors.tensor_format import ANY_LENGTH, TensorFile, TensorFormat, open_tensors
from slicebeam.query._interface.file_format import ColumnTypes, Format, OpenRequest
from slicebeam.query._interface.source import InputFile

# TensorFlow's own description of the saved objects.
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


def open_format(request: OpenRequest) -> tuple[Format, ColumnTypes]:
    return open_tensors(TensorFormat(_opened, lacks_uint64=True), request)


@contextmanager
def _opened(file: InputFile) -> Iterator[TensorFile]:
    with open_checkpoint(file.path) as checkpoint:
        yield _CheckpointFile(checkpoint, file)


class _CheckpointFile:
    def __init__(self, checkpoint: Checkpoint, file: InputFile) -> None:
        self._checkpoint, self._file = checkpoint, file
        self._lists = _lists(checkpoint.tensors)
        self.tensors = {**checkpoint.tensors, **self._lists}
        self._with_nulls = {
            name
            for name, tensor in self.tensors.items()
            if _masks(self.tensors.get(name + VALID_SUFFIX), tensor)
        }
        parts = (name + suffix for name in self._lists for suffix in (SPLITS_SUFFIX, VALUES_SUFFIX))
        self.hidden = frozenset([_OBJECT_GRAPH, *parts, *(name + VALID_SUFFIX for name in self._with_nulls)])

    def values(self, name: str) -> pa.Array:
        if name in self._lists:
            return self._read_lists(name)
        values = self._read(name).reshape(-1)
        if self.tensors[name].dtype == "string":
            return byte_strings.from_list(values)
        return arrays.from_numpy(values.astype(np.float32) if values.dtype.name == "bfloat16" else values)

    def validity(self, name: str) -> NDArray[np.bool_] | None:
        return self._read(name + VALID_SUFFIX) if name in self._with_nulls else None

    def _read_lists(self, name: str) -> pa.Array:
        splits, values = self._read(name + SPLITS_SUFFIX).astype(np.int64), self.values(name + VALUES_SUFFIX)
        if splits[0] or splits[-1] != len(values) or (splits[1:] < splits[:-1]).any():
            raise DataError(
                f"{self._file.path}: tensor {quote(name + SPLITS_SUFFIX)} does not rise from 0 to the length of "
                f"{quote(name + VALUES_SUFFIX)}.\nWrite both from one ragged tensor."
            )
        return arrays.from_row_splits(splits, values)

    def _read(self, name: str) -> NDArray[Any]:
        # TensorFlow allocates a tensor before it looks at the data files. The V1 reader has its own check.
        if self._checkpoint.kind == "v2" and math.prod(self.tensors[name].shape) > self._file.size:
            raise DataError(
                f"{self._file.path}: tensor {quote(name)} claims more than the checkpoint's files can hold.\n"
                "Check that the index and all its data files are there, whole."
            )
        return self._checkpoint.read(name)


def _lists(tensors: Mapping[str, StoredTensor]) -> dict[str, StoredTensor]:
    """Each `NAME/values` and its `NAME/row_splits`, as one tensor called NAME."""
    lists = {}
    for key, splits in tensors.items():
        name = key.removesuffix(SPLITS_SUFFIX)
        values = None if name in tensors else tensors.get(name + VALUES_SUFFIX)
        is_splits = splits.dtype in ("int32", "int64") and len(splits.shape) == 1 and splits.shape[0]
        if values and is_splits and len(values.shape) == 1:
            lists[name] = StoredTensor(values.dtype, (splits.shape[0] - 1, ANY_LENGTH))
    return lists


def _masks(mask: StoredTensor | None, tensor: StoredTensor) -> bool:
    return mask is not None and mask.dtype == "bool" and bool(mask.shape) and mask.shape == tensor.shape[:1]
