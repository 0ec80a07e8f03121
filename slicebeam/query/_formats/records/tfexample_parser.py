"""Parses batches of tf.Example records with TensorFlow, into Arrow lists."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from slicebeam._base.tensorflow import tf
from slicebeam._base.text import quote
from slicebeam._columns import arrays, byte_strings
from slicebeam.protos.views_pb2 import ExampleOutline
from slicebeam.query._formats.records.bad_record import BadRecord

# By feature: "bytes", "float" or "int64".
Kinds = Mapping[str, str]
Lists = dict[str, pa.Array]

DTYPES = {"bytes": tf.string, "float": tf.float32, "int64": tf.int64}
_CHECK_WRITER = "Check the program that wrote it."


def parse(
    records: Sequence[bytes], kinds: Kinds, known: Collection[str] | None = None
) -> tuple[Lists, dict[int, BadRecord]]:
    """Returns the features of the valid records, and the error for each other record by its index.

    A record is also refused if it has values in a feature that is not among the `known` ones.
    """
    names = None if known is None else _merged_names(records)
    if known is None or (names is not None and names.issubset(known)):
        # TensorFlow's error does not say which record. It quotes the bytes, and may fail to decode them.
        with suppress(tf.errors.InvalidArgumentError, UnicodeDecodeError):
            return _parse_lists(records, kinds), {}
    sound, bad = [], {}
    for index, record in enumerate(records):
        try:
            sound.append(_cleaned(record, kinds, known))
        except BadRecord as error:
            bad[index] = error
    return _parse_lists(sound, kinds), bad


def feature_names(records: Sequence[bytes]) -> set[str]:
    names = _merged_names(records)
    return {name for features in _valid_features(records) for name in features} if names is None else names


def stored_kinds(records: Sequence[bytes], names: Collection[str]) -> dict[str, str]:
    """Returns the kind of each named feature, taken from the first record in which it has values."""
    kinds: dict[str, str] = {}
    for name in names:
        encoded = name.encode()
        found = (
            kind_of(features[name])
            for features in _valid_features(record for record in records if encoded in record)
            if name in features
        )
        if kind := next(filter(None, found), None):
            kinds[name] = kind
    return kinds


def mixed_features(records: Sequence[bytes], kinds: Kinds) -> set[str]:
    """Returns the features that some record holds with another kind than the one in `kinds`."""
    return {
        name
        for features in _valid_features(records)
        for name in features
        if name in kinds and kind_of(features[name]) not in (None, kinds[name])
    }


def with_empty_lists(column: pa.Array, name: str, records: Sequence[bytes]) -> pa.Array:
    """TensorFlow parses an empty feature as it does a missing one. Only the records tell which is which."""
    if not column.null_count:
        return column
    valid, encoded = arrays.validity(column), name.encode()
    for index in arrays.rows_where(~valid):
        if encoded in records[index]:
            found: Any = next(_valid_features([records[index]]), {})
            valid[index] = name in found and found[name].WhichOneof("kind") is not None
    if pa.types.is_null(column.type):
        column = arrays.from_row_splits(np.zeros(len(column) + 1, np.int64), pa.nulls(0))
    return arrays.with_validity(column, valid)


def _merged_names(records: Sequence[bytes]) -> set[str] | None:
    # Messages back to back parse as one that has the features of them all.
    try:
        return set(ExampleOutline.FromString(b"".join(records)).features.feature)
    except DecodeError:
        return None


def _valid_features(records: Iterable[bytes]) -> Iterator[Any]:
    for record in records:
        with suppress(DecodeError):
            yield tf.train.Example.FromString(record).features.feature


def kind_of(feature: Any) -> str | None:
    """Returns the feature's kind, or None if it holds no value."""
    field = feature.WhichOneof("kind")
    return field.removesuffix("_list") if field and getattr(feature, field).value else None


def _cleaned(record: bytes, kinds: Kinds, known: Collection[str] | None) -> bytes:
    """The record with only the wanted features that hold values, which TensorFlow is sure to parse."""
    try:
        example = tf.train.Example.FromString(record)
    except DecodeError:
        raise BadRecord("the record is not a tf.Example", _CHECK_WRITER) from None
    features = example.features.feature
    for name in sorted(features):
        kind = kind_of(features[name])
        if features[name].ByteSize() and not features[name].WhichOneof("kind"):
            raise BadRecord(f"feature {quote(name)} is of a kind that no tf.Example has", _CHECK_WRITER)
        if kind and known is not None and name not in known:
            raise BadRecord(
                f"feature {quote(name)} is not in the first records, from which the outputs were taken",
                'List the features under "outputs", as `slicebeam init` does.',
            )
        if kind and kinds.get(name, kind) != kind:
            raise BadRecord(
                f"feature {quote(name)} holds {kind}, but {kinds[name]} in earlier records",
                'Write it with one kind in every record, or leave it out under "outputs".',
            )
        if not kind or name not in kinds:
            del features[name]
    example.DiscardUnknownFields()
    return example.SerializeToString()


def _parse_lists(records: Sequence[bytes], kinds: Kinds) -> Lists:
    try:
        return _parse_with_tensorflow(records, kinds) if kinds else {}
    except tf.errors.ResourceExhaustedError as error:
        raise MemoryError from error


def _parse_with_tensorflow(records: Sequence[bytes], kinds: Kinds) -> Lists:
    none = tf.constant([], tf.string)
    parsed = tf.raw_ops.ParseExampleV2(
        serialized=tf.constant(records, tf.string),
        names=none,
        sparse_keys=none,
        dense_keys=none,
        ragged_keys=list(kinds),
        dense_defaults=[],
        num_sparse=0,
        sparse_types=[],
        ragged_value_types=[DTYPES[kind] for kind in kinds.values()],
        ragged_split_types=[tf.int64] * len(kinds),
        dense_shapes=[],
    )
    return dict(zip(kinds, map(_lists, parsed.ragged_values, parsed.ragged_row_splits), strict=True))


def _lists(values: Any, row_splits: Any) -> pa.Array:
    """Converts a ragged tensor to Arrow lists. An empty list becomes a null."""
    splits = row_splits.numpy()
    empty = arrays.from_numpy(splits[1:] == splits[:-1])
    return pa.LargeListArray.from_arrays(arrays.from_numpy(splits), to_arrow(values), mask=empty)


def to_arrow(values: Any) -> pa.Array:
    if values.dtype != tf.string:
        return arrays.from_numpy(values.numpy())
    offsets = np.zeros(len(values) + 1, np.int64)
    np.cumsum(tf.raw_ops.StringLength(input=values).numpy(), out=offsets[1:])
    return byte_strings.from_offsets(
        offsets, tf.raw_ops.ReduceJoin(inputs=values, reduction_indices=0).numpy()
    )
