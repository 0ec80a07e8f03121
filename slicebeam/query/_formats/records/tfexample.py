"""The `tfexample` format: TFRecord files of tf.Examples or tf.SequenceExamples, each of which is one row."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slicebeam._base.run_warnings import warn
from slicebeam._base.sizes import BATCH_BYTES, BATCH_ROWS
from slicebeam._base.text import listed, quote
from slicebeam._columns import arrays, byte_strings, casting
from slicebeam._columns.batch import OnReject, Place
from slicebeam._columns.types import Output, ValueType, has_lists_or_json
from slicebeam.errors import DataError
from slicebeam.query._formats.records import sequence_examples, tfrecord
from slicebeam.query._formats.records import tfexample_parser as parser
from slicebeam.query._formats.records.bad_record import BadRecord
from slicebeam.query._formats.records.sequence_examples import FeatureList
from slicebeam.query._interface.file_format import (
    MAX_COLUMNS,
    ColumnTypes,
    Format,
    OpenRequest,
    RawBatch,
    Unusable,
)
from slicebeam.query._interface.source import Span

# Types are taken from this many records, unless a wanted feature has shown no value by then.
SAMPLED_RECORDS = 10_000


@dataclass(frozen=True)
class ExampleFormat(Format):
    has_records = True
    lacks_uint64 = True

    # The kind of each feature that has a value in some record.
    kinds: parser.Kinds
    # Where the outputs were taken from the first records, a feature beyond these is refused.
    known: frozenset[str] | None
    feature_lists: Mapping[str, FeatureList] = field(default_factory=dict)

    def split(self, span: Span, shard_bytes: int) -> list[Span]:
        return tfrecord.split_span(span, shard_bytes)

    def read(self, span: Span, outputs: Sequence[Output], on_reject: OnReject) -> Iterator[RawBatch]:
        kinds = {
            output.column: self.kinds[output.column] for output in outputs if output.column in self.kinds
        }
        for numbers, records in _record_groups(span, on_reject):
            lists, bad = parser.parse(records, kinds, self.known)
            for index, error in bad.items():
                on_reject(error.at(Place(span.file.path, numbers[index])))
            sound = np.delete(np.array(numbers, np.int64), list(bad))
            unset = {output.column: pa.nulls(len(sound)) for output in outputs if output.column not in kinds}
            raw = RawBatch(lists | unset, sound)
            if self.feature_lists or has_lists_or_json(output.type for output in outputs):
                raw, bad = self._with_nesting(
                    raw, [one for at, one in enumerate(records) if at not in bad], outputs
                )
                for index, error in sorted(bad.items()):
                    on_reject(error.at(Place(span.file.path, int(sound[index]))))
                raw = raw.without(bad)
            yield raw

    def _with_nesting(
        self, raw: RawBatch, records: Sequence[bytes], outputs: Sequence[Output]
    ) -> tuple[RawBatch, dict[int, BadRecord]]:
        """Adds the feature lists, and prepares the features that become lists or JSON."""
        types = {output.column: output.type for output in outputs}
        kinds = {name: one.kind for name, one in self.feature_lists.items() if name in types and one.kind}
        columns, bad = sequence_examples.parse(records, kinds)
        for name, kind in types.items():
            found: dict[int, BadRecord] = {}
            if name in kinds:
                columns[name], found = sequence_examples.for_output(
                    name, columns[name], self.feature_lists[name], kind.name == "json"
                )
            elif kind.name == "json" and self.kinds.get(name) == "bytes":  # Its one value is the text.
                columns[name], misfits = casting.cast(raw.columns[name], ValueType("bytes"))
                found = {
                    index: BadRecord(f"feature {quote(name)} {cause}", "Store one JSON text in it.")
                    for index, cause in misfits.items()
                }
            elif kind.is_list or kind.name == "json":
                columns[name] = parser.with_empty_lists(raw.columns[name], name, records)
            bad = found | bad
        return RawBatch({**raw.columns, **columns}, raw.numbers), bad


@dataclass
class _Feature:
    """What the records read so far show about one feature's type."""

    kind: str | None = None
    lengths: set[int] = field(default_factory=set)
    is_text: bool = True
    is_mixed: bool = False

    def add(self, lists: pa.Array) -> None:
        lengths = arrays.to_numpy(pc.list_value_length(lists).drop_null())
        if len(lengths):
            self.lengths |= {int(lengths.min()), int(lengths.max())}
        self.is_text = self.is_text and self.kind == "bytes" and byte_strings.is_utf8(lists.values)

    def type(self, is_list: bool | None) -> ValueType | Unusable:
        """`is_list` is None where the job leaves that open."""
        if self.is_mixed:
            return Unusable("holds different kinds of values in different records")
        if self.kind is None or not self.lengths:
            return Unusable("is never set")
        name, width = "string" if self.is_text else self.kind, max(self.lengths)
        if is_list or len(self.lengths) > 1:
            return ValueType(name, is_list=is_list is not False)
        return ValueType(name, None if width == 1 else width)


def open_format(request: OpenRequest) -> tuple[Format, ColumnTypes]:
    wanted = None if request.declared is None else {output.column for output in request.declared}
    features: dict[str, _Feature] = {}
    feature_lists: dict[str, FeatureList] = {}
    count = 0
    for records in _intact_records(request):
        is_sampled = request.thorough or count < SAMPLED_RECORDS
        for name in sorted(parser.feature_names(records)):
            features.setdefault(name, _Feature())
        if len(features) > MAX_COLUMNS:
            break
        studied = {
            name: feature
            for name, feature in features.items()
            if (wanted is None or name in wanted) and (is_sampled or not feature.lengths)
        }
        _update_features(studied, records, request.thorough)
        if request.thorough or (wanted - features.keys() if wanted else not count):
            sequence_examples.survey(records, feature_lists)
        count += len(records)
        names = (
            features if wanted is None else wanted - {name for name, one in feature_lists.items() if one.kind}
        )
        are_set = bool(wanted or names) and all(name in features and features[name].lengths for name in names)
        if are_set and count >= SAMPLED_RECORDS and not request.thorough:
            break
    kinds = {name: feature.kind for name, feature in features.items() if feature.kind}
    feature_lists = {name: feature_lists[name] for name in sorted(feature_lists.keys() - features.keys())}
    if feature_lists and wanted is None and not request.thorough:
        warn(
            f"{request.files[0].path}: the feature lists {listed(feature_lists)} are not exported. "
            'To have them, list them under "outputs", as `slicebeam init` does.'
        )
        feature_lists = {}
    # A declared type with no shape is one value a row.
    shapes = {
        one.column: bool(one.is_list) or (one.type == "json" and kinds.get(one.column) != "bytes")
        for one in request.declared or ()
        if one.type or one.is_list
    }
    columns = {name: features[name].type(shapes.get(name)) for name in sorted(features)}
    columns |= {name: one.type for name, one in feature_lists.items()}
    return ExampleFormat(kinds, frozenset(features) if wanted is None else None, feature_lists), columns


def _update_features(features: dict[str, _Feature], records: list[bytes], thorough: bool) -> None:
    unset = [name for name, feature in features.items() if feature.kind is None]
    for name, kind in parser.stored_kinds(records, unset).items():
        features[name].kind = kind
    kinds = {
        name: feature.kind for name, feature in features.items() if feature.kind and not feature.is_mixed
    }
    lists, bad = parser.parse(records, kinds)
    if thorough and (mixed := parser.mixed_features([records[index] for index in bad], kinds)):
        for name in mixed:
            features[name].is_mixed = True
        _update_features(features, records, thorough)
        return
    for name, column in lists.items():
        features[name].add(column)


def _intact_records(request: OpenRequest) -> Iterator[list[bytes]]:
    """Yields records in groups that may cover several files. Damaged ones are skipped, and rejected when read."""
    held: list[bytes] = []
    size = 0
    for file in request.files:
        for _, records in _record_groups(Span(file), lambda _: None):
            held += records
            size += sum(map(len, records))
            if len(held) >= min(BATCH_ROWS, SAMPLED_RECORDS) or size >= BATCH_BYTES:
                yield held
                held, size = [], 0
    if held:
        yield held


def _record_groups(span: Span, on_reject: OnReject) -> Iterator[tuple[list[int], list[bytes]]]:
    """The numbers and the data of consecutive records."""
    with tfrecord.open_records(span.file.path, span.file.size) as file:
        if not file.is_framed:
            raise DataError(
                f"{span.file.path}: this is not a TFRecord file (record 0, offset 0: no valid header).\n"
                "If it is damaged, write it again. If it is something else, keep it out of the source with a glob."
            )
        numbers, records, size = [], [], 0
        for number, data in file.records(span, on_reject):
            numbers.append(number)
            records.append(data)
            size += len(data)
            if len(records) == BATCH_ROWS or size >= BATCH_BYTES:
                yield numbers, records
                numbers, records, size = [], [], 0
        if records:
            yield numbers, records
