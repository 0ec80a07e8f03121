"""A Reader's rows as tf.data datasets."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf
from numpy.typing import NDArray

from slicebeam._columns import arrays, byte_strings
from slicebeam._columns.types import NUMPY_TYPES, ValueType
from slicebeam.checkpoint._chunks import list_pieces
from slicebeam.checkpoint._chunks.shard_file import VALID_SUFFIX
from slicebeam.errors import JobError
from slicebeam.reader import Reader


def bigtable_dataset(
    reader: Reader,
    *,
    prefix: str | bytes | None = None,
    start: str | bytes | None = None,
    end: str | bytes | None = None,
    sample: float | None = None,
    outputs: Sequence[str] | None = None,
    threads: int = 4,
) -> tf.data.Dataset:
    """A dict for each row: `_key`, the outputs, and `NAME/valid`, which is false for a null.

    The keywords are those of `Reader.scan`. Each pass over the dataset reads the run that is then published.
    """
    _check_arguments("bigtable_dataset", reader)

    def scan(chosen: Sequence[str] | None) -> pa.RecordBatchReader:
        return reader.scan(
            prefix=prefix, start=start, end=end, sample=sample, outputs=chosen, threads=threads
        )

    schema = scan(outputs).schema
    names = schema.names[1:]

    def batches() -> Iterator[dict[str, NDArray[Any]]]:
        return (_tensors(batch, schema, names) for batch in scan(names))

    dataset = tf.data.Dataset.from_generator(batches, output_signature=_specs(schema, names))
    return dataset.map(_with_lists(schema)).prefetch(1).unbatch()


def bigtable_lookup(
    keys: tf.data.Dataset,
    reader: Reader,
    *,
    outputs: Sequence[str] | None = None,
    batch_rows: int = 500,
    threads: int = 4,
) -> tf.data.Dataset:
    """For each dict of key fields, in order: those fields, the outputs, their `NAME/valid`, and `_found`.

    Every `batch_rows` keys are one call of `Reader.get_many`, and so come from one run.
    """
    _check_arguments("bigtable_lookup", reader, batch_rows=batch_rows, threads=threads)
    given = keys.element_spec if isinstance(keys, tf.data.Dataset) else None
    if not isinstance(given, Mapping) or not all(
        isinstance(spec, tf.TensorSpec) and spec.shape.is_compatible_with([]) for spec in given.values()
    ):
        raise JobError(
            "bigtable_lookup: keys is not a dataset of dicts of scalars.\n"
            'Give one such as tf.data.Dataset.from_tensor_slices({"id": ids}), and batch it afterwards.'
        )
    fields = list(given)
    schema = reader.get_many({name: [] for name in fields}, outputs=outputs).schema
    names = schema.names[len(fields) : -1]
    specs = _specs(schema, names)

    def look_up(*columns: tf.Tensor) -> list[NDArray[Any]]:
        asked = {name: column.numpy() for name, column in zip(fields, columns, strict=True)}
        tensors = _tensors(reader.get_many(asked, outputs=names), schema, names)
        return [tensors[name] for name in specs]

    @tf.autograph.experimental.do_not_convert
    def in_graph(batch: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        found = tf.py_function(
            look_up, [batch[name] for name in fields], [spec.dtype for spec in specs.values()]
        )
        return {name: tf.ensure_shape(one, specs[name].shape) for name, one in zip(specs, found, strict=True)}

    batches = keys.batch(batch_rows).map(in_graph, num_parallel_calls=threads, deterministic=True)
    return batches.map(_with_lists(schema)).unbatch()


def _with_lists(schema: pa.Schema) -> Callable[[Mapping[str, tf.Tensor]], dict[str, Any]]:
    """Makes a ragged tensor of each list's two pieces. Unbatched, its rows are vectors of any length."""
    lists = [field.name for field in schema if pa.types.is_large_list(field.type)]

    @tf.autograph.experimental.do_not_convert
    def join(batch: Mapping[str, tf.Tensor]) -> dict[str, Any]:
        tensors = dict(batch)
        for name in lists:
            values = tensors.pop(name + list_pieces.VALUES_PIECE)
            tensors[name] = tf.RaggedTensor.from_row_limits(values, tensors[name], validate=False)
        return tensors

    return join


def _check_arguments(function: str, reader: object, **counts: object) -> None:
    if not isinstance(reader, Reader):
        raise JobError(f"{function}: reader is a {type(reader).__name__}.\nGive a slicebeam.reader.Reader.")
    for name, count in counts.items():
        if not isinstance(count, int) or count < 1:
            raise JobError(f"{function}: {name} is {count!r}.\nGive 1 or more.")


def _specs(schema: pa.Schema, outputs: Sequence[str]) -> dict[str, tf.TensorSpec]:
    specs, types = {}, {field.name: ValueType.of(pa.nulls(0, field.type)) for field in schema}
    for name, kind in list_pieces.piece_types(types).items():
        dtype = tf.string if kind.is_text else tf.as_dtype(NUMPY_TYPES[kind.name])
        specs[name] = tf.TensorSpec([None] if kind.width is None else [None, kind.width], dtype)
    return specs | {name + VALID_SUFFIX: tf.TensorSpec([None], tf.bool) for name in outputs}


def _tensors(
    rows: pa.RecordBatch | pa.Table, schema: pa.Schema, outputs: Sequence[str]
) -> dict[str, NDArray[Any]]:
    """As in a checkpoint, a null is zero or empty."""
    if not rows.schema.equals(schema):
        raise JobError("the published run has other types than when this dataset was made.\nMake it again.")
    tensors: dict[str, NDArray[Any]] = {}
    for name, stored in zip(schema.names, rows.columns, strict=True):
        column = stored.combine_chunks() if isinstance(stored, pa.ChunkedArray) else stored
        tensors |= {piece: _tensor(values) for piece, values in list_pieces.taken_apart(name, column).items()}
        if name in outputs:
            tensors[name + VALID_SUFFIX] = arrays.validity(column)
    return tensors


def _tensor(column: pa.Array) -> NDArray[Any]:
    kind = ValueType.of(column)
    if kind.is_text:
        filled = pc.coalesce(column.view(pa.large_binary()), byte_strings.scalar(b""))
        return filled.to_numpy(zero_copy_only=False)
    values = arrays.to_numpy(arrays.flatten(column))
    return values if kind.width is None else values.reshape(-1, kind.width)
