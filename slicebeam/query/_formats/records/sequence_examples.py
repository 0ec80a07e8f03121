"""The feature lists of tf.SequenceExamples. Their context is read as a tf.Example is.

A feature list has steps, and each step has values. With one value in each, it is a list. With more, it is JSON.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from google.protobuf.message import DecodeError

from slicebeam._base.tensorflow import tf
from slicebeam._base.text import quote
from slicebeam._columns import arrays, byte_strings, casting
from slicebeam._columns.types import ValueType
from slicebeam.query._formats.records import tfexample_parser as parser
from slicebeam.query._formats.records.bad_record import BadRecord
from slicebeam.query._interface.file_format import Unusable


@dataclass
class FeatureList:
    """What the records read so far show about one feature list."""

    kind: str | None = None
    is_flat: bool = True
    is_text: bool = True

    @property
    def type(self) -> ValueType | Unusable:
        if self.kind is None:
            return Unusable("is never set")
        return (
            ValueType("string" if self.is_text else self.kind, is_list=True)
            if self.is_flat
            else ValueType("json")
        )


def survey(records: Sequence[bytes], known: dict[str, FeatureList]) -> None:
    """Adds what these records show to `known`."""
    with suppress(DecodeError):  # Messages back to back parse as one, which tells at once if there is any.
        if not tf.train.SequenceExample.FromString(b"".join(records)).feature_lists.feature_list:
            return
    for lists in _feature_lists(records):
        for name in lists:
            found = known.setdefault(name, FeatureList())
            found.kind = found.kind or next(filter(None, map(parser.kind_of, lists[name].feature)), None)
    columns, _ = parse(records, {name: found.kind for name, found in known.items() if found.kind})
    for name, column in columns.items():
        steps, found = column.flatten(), known[name]
        found.is_flat &= bool((arrays.row_splits(steps) == range(len(steps) + 1)).all())
        found.is_text &= found.kind == "bytes" and byte_strings.is_utf8(steps.flatten())


def parse(records: Sequence[bytes], kinds: parser.Kinds) -> tuple[parser.Lists, dict[int, BadRecord]]:
    """Each feature list as lists of steps, and the error of each record that cannot be parsed, whose row is empty."""
    with suppress(tf.errors.InvalidArgumentError, UnicodeDecodeError):
        return _parse(records, kinds), {}
    bad = {}
    for index, record in enumerate(records):
        try:
            _parse([record], kinds)
        except (tf.errors.InvalidArgumentError, UnicodeDecodeError):
            bad[index] = BadRecord(
                "a feature list is damaged, or holds another kind of value than in earlier records",
                "Write each with one kind in every record.",
            )
    return _parse([b"" if index in bad else record for index, record in enumerate(records)], kinds), bad


def for_output(
    name: str, column: pa.Array, found: FeatureList, is_json: bool
) -> tuple[pa.Array, dict[int, BadRecord]]:
    """The steps in the form that `casting` makes the output of, and the error of each row that has no such form."""
    splits, steps, kind = arrays.row_splits(column), column.flatten(), found.kind or ""
    if is_json:  # Text would otherwise become base64.
        values, misfits = casting.cast(steps, ValueType("string" if found.is_text else kind, is_list=True))
    else:
        values, misfits = casting.cast(steps, ValueType(kind))
    remedy = 'Correct it, or declare the output as "json".'
    bad = {step: BadRecord(f"a step of {quote(name)} {cause}", remedy) for step, cause in misfits.items()}
    return arrays.from_row_splits(splits, values), arrays.by_row(splits, bad)


def _feature_lists(records: Sequence[bytes]) -> Iterator[Mapping[str, Any]]:
    for record in records:
        with suppress(DecodeError):
            yield tf.train.SequenceExample.FromString(record).feature_lists.feature_list


def _parse(records: Sequence[bytes], kinds: parser.Kinds) -> parser.Lists:
    if not kinds:
        return {}
    features = {
        name: tf.io.RaggedFeature(parser.DTYPES[kind], row_splits_dtype=tf.int64)
        for name, kind in kinds.items()
    }
    _, parsed, _ = tf.io.parse_sequence_example(tf.constant(records, tf.string), sequence_features=features)
    columns = {}
    for name, ragged in parsed.items():
        steps = arrays.from_row_splits(ragged.values.row_splits.numpy(), parser.to_arrow(ragged.flat_values))
        columns[name] = arrays.from_row_splits(ragged.row_splits.numpy(), steps)
    return columns
