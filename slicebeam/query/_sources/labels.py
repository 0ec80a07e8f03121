"""`labels`: adds to any format a column of strings, from a file whose line i names row i."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from slicebeam._base.text import listed, plural, quote
from slicebeam._columns.batch import OnReject, Reject
from slicebeam._columns.types import Output, ValueType
from slicebeam.errors import DataError, JobError
from slicebeam.query._interface.file_format import ColumnTypes, Format, OpenFormat, OpenRequest, RawBatch
from slicebeam.query._interface.source import Declared, Span
from slicebeam.query._sources.implicit import IMPLICIT_TYPES
from slicebeam.query._sources.vocabulary import LabelReader, Vocabulary, open_vocabulary, unchanged


@dataclass(frozen=True)
class LabelledFormat(Format):
    stored: Format
    vocabularies: Mapping[str, Vocabulary]
    # Read where only labels are asked for, by a format that cannot tell its rows without columns.
    counted: tuple[Output, ...]
    has_records: bool = False
    lacks_uint64: bool = False

    def split(self, span: Span, shard_bytes: int) -> list[Span]:
        return self.stored.split(span, shard_bytes)

    def read(self, span: Span, outputs: Sequence[Output], on_reject: OnReject) -> Iterator[RawBatch]:
        own = [output for output in outputs if output.column not in self.vocabularies]
        if not {output.column for output in own} & {output.column for output in self.counted}:
            own += self.counted
        rows = _RowCount(span.first_record, on_reject)
        least = min(one.count for one in self.vocabularies.values())
        with unchanged([one.file for one in self.vocabularies.values()]), ExitStack() as stack:
            readers = {
                name: LabelReader(stack.enter_context(closing(vocabulary.labels(span.first_record))))
                for name, vocabulary in self.vocabularies.items()
                if any(output.column == name for output in outputs)
            }
            for raw in self.stored.read(span, own, rows.reject):
                if rows.see(raw) > least:
                    self._compare(span, self._count_rows(span, own))
                labels = {name: reader.take(raw.numbers) for name, reader in readers.items()}
                yield RawBatch({**raw.columns, **labels}, raw.numbers)
            if span.stop is None:  # Only the last span learns the file's length.
                self._compare(span, rows.count)

    def _count_rows(self, span: Span, outputs: Sequence[Output]) -> int:
        rows = _RowCount(span.first_record, lambda _: None)
        for raw in self.stored.read(replace(span, stop=None), outputs, rows.reject):
            rows.see(raw)
        return rows.count

    def _compare(self, span: Span, rows: int) -> None:
        for one in self.vocabularies.values():
            if one.count != rows:
                raise DataError(
                    f"{one.file.path}: it has {plural(one.count, 'label')}, but {span.file.path} has "
                    f"{plural(rows, 'row')}.\nGive each row one line, with no header and no stray line of spaces."
                )


class _RowCount:
    """The rows of a file up to the last that was read or rejected."""

    def __init__(self, count: int, on_reject: OnReject) -> None:
        self.count, self._on_reject = count, on_reject

    def see(self, raw: RawBatch) -> int:
        self.count = max(self.count, int(raw.numbers[-1]) + 1 if len(raw.numbers) else 0)
        return self.count

    def reject(self, reject: Reject) -> None:
        number = reject.place.number
        self.count = max(self.count, 0 if number is None else number + 1)
        self._on_reject(reject)


def with_label_outputs(
    declared: Sequence[Declared] | None, labels: Mapping[str, str]
) -> Sequence[Declared] | None:
    """A label is an output even if `outputs` does not list it. An output may also rename it."""
    if declared is None:
        return None
    names = {name for one in declared for name in (one.name, one.column)}
    for one in declared:
        if one.name in labels and one.column != one.name:
            raise JobError(f"{quote(one.name)} names both a label and another output.\nRename one.")
    return [*declared, *(Declared(name, name, "string") for name in labels if name not in names)]


def open_labelled(
    open_stored: OpenFormat, request: OpenRequest, holds_tensors: bool
) -> tuple[Format, ColumnTypes]:
    path = request.files[0].path
    if len(request.files) > 1:
        raise JobError(
            f'"labels" names the rows of one file, and the source has {len(request.files):,}: '
            f"{listed(file.name for file in request.files)}.\nName one file, or give each a query of its own."
        )
    vocabularies = {name: open_vocabulary(one) for name, one in request.labels.items()}
    declared = request.declared and [one for one in request.declared if one.column not in vocabularies]
    stored, columns = open_stored(replace(request, declared=declared or None))
    for name in sorted(vocabularies.keys() & {*columns, *IMPLICIT_TYPES}):
        raise JobError(f"{path}: there is already a column {quote(name)}.\nGive the labels another name.")
    used = [one.column for one in declared] if declared else columns
    kinds = {
        name: kind for name in used if isinstance(kind := columns.get(name), ValueType) and holds_tensors
    }
    counted = tuple(Output(name, name, kind) for name, kind in kinds.items())
    format = LabelledFormat(stored, vocabularies, counted, stored.has_records, stored.lacks_uint64)
    return format, {**dict.fromkeys(vocabularies, ValueType("string")), **columns}
