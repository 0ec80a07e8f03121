"""How a list column is stored: as the two tensors of `tf.RaggedTensor.from_row_splits`.

In a chunk, the piece with the column's own name has where each row ends, so that its length is the number of rows, as
any other column's is. The ends count on from the values of earlier chunks once they lie in a checkpoint, and from 0
before that. A second piece has the values.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from slicebeam._columns import arrays
from slicebeam._columns.types import ValueType

SPLITS_SUFFIX, VALUES_SUFFIX = "/row_splits", "/values"
# Ends the name of the second piece. It cannot collide, as no output's name holds a NUL.
VALUES_PIECE = "\0values"


def holds_rows(piece: str) -> bool:
    """Whether the length of the piece with this name is a number of rows."""
    return not piece.endswith(VALUES_PIECE)


def piece_types(types: Mapping[str, ValueType]) -> dict[str, ValueType]:
    """The types of the pieces that hold outputs of these types."""
    found: dict[str, ValueType] = {}
    for name, kind in types.items():
        found |= (
            {name: ValueType("int64"), name + VALUES_PIECE: ValueType(kind.name)}
            if kind.is_list
            else {name: kind}
        )
    return found


def tensor_name(piece: str, types: Mapping[str, ValueType]) -> str:
    """The checkpoint's name for what the pieces of this name hold."""
    if piece in types and types[piece].is_list:
        return piece + SPLITS_SUFFIX
    return piece.replace(VALUES_PIECE, VALUES_SUFFIX)


def taken_apart(name: str, column: pa.Array) -> dict[str, pa.Array]:
    """A list column's two pieces, or any other column's one."""
    if not ValueType.of(column).is_list:
        return {name: column}
    return {name: arrays.from_numpy(arrays.row_splits(column)[1:]), name + VALUES_PIECE: column.flatten()}


def put_together(ends: pa.Array, values: pa.Array) -> pa.Array:
    splits = np.append(np.int64(0), arrays.to_numpy(ends))
    splits[1:] -= splits[-1] - len(values)
    return arrays.from_row_splits(splits, values)


def moved_on(ends: pa.Array, earlier_values: int) -> pa.Array:
    return arrays.from_numpy(arrays.to_numpy(ends) + earlier_values)
