"""The `results` format: TFRecord files of ExampleQueryResults, or files that are one bare message."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from slicebeam._batch import Batch, OnReject, Place, Reject
from slicebeam._columns import Output, ValueType
from slicebeam.errors import DataError
from slicebeam.protos.example_query_result_pb2 import ExampleQueryResult
from slicebeam.query import _decoder, _tfrecord
from slicebeam.query._decoder import BadRecord, Record, ResultDecoder
from slicebeam.query._source import Declared, InputFile, Shard, Span

# A vector that this many records lack is misspelled, and the rest of the input need not be searched for it.
_SEARCHED_RECORDS = 100


@dataclass(frozen=True)
class ResultsSource:
    decoder: ResultDecoder

    @property
    def outputs(self) -> tuple[Output, ...]:
        return self.decoder.outputs

    def split(self, shard: Shard) -> list[Shard]:
        return [(span,) for span in _tfrecord.split_span(shard[0])] if len(shard) == 1 else [shard]

    def read(self, shard: Shard, on_reject: OnReject) -> Iterator[Batch]:
        files = tuple(span.file.path for span in shard)
        return self.decoder.decode(_records(shard, on_reject), files, on_reject)


def open_results(
    files: Sequence[InputFile], declared: Sequence[Declared] | None, aligned: bool
) -> ResultsSource:
    """Reads the first records if types have to be inferred. With no records, such outputs are left out."""
    wanted = _first_vectors(files) if declared is None else declared
    stored = _stored_types(files, [output for output in wanted if output.type is None])
    outputs = tuple(
        Output(output.name, output.column, ValueType(type_name, output.width), output.required)
        for output in wanted
        if (type_name := output.type or stored.get(output.column))
    )
    return ResultsSource(ResultDecoder(outputs, aligned, inferred=declared is None))


def _records(shard: Shard, on_reject: OnReject) -> Iterator[Record]:
    for index, span in enumerate(shard):
        with _tfrecord.open_records(span.file.path) as file:
            if file.is_framed:
                for number, data in file.records(span, on_reject):
                    yield index, number, data
            else:
                yield index, 0, _bare_message(span.file.path, file.whole())


def _bare_message(path: str, content: bytes | None) -> bytes:
    # Many a foreign file parses as unknown fields, so a result has to show a known one.
    with suppress(BadRecord):
        if content is not None:
            result = _decoder.parse_result(content)
            if result.HasField("vector_data") or result.HasField("stats"):
                return content
    raise DataError(
        f"{path}: neither a TFRecord file (record 0, offset 0: no valid header) nor one ExampleQueryResult.\n"
        "If it is damaged, write it again. If it is something else, keep it out of the source with a glob."
    )


def _sound_results(files: Sequence[InputFile]) -> Iterator[tuple[Place, ExampleQueryResult]]:
    """Skips bad records: reading rejects them later, when they can be counted."""
    for file in files:
        for _, number, data in _records((Span(file),), lambda _: None):
            with suppress(BadRecord):
                yield Place(file.path, number), _decoder.parse_result(data)


def _first_vectors(files: Sequence[InputFile]) -> list[Declared]:
    for _, result in _sound_results(files):
        if vectors := result.vector_data.vectors:
            return [Declared(name, name, _decoder.stored_type(vectors[name])) for name in sorted(vectors)]
    return []


def _stored_types(files: Sequence[InputFile], untyped: Sequence[Declared]) -> dict[str, str]:
    """By column, from the first record that has it."""
    if not untyped:
        return {}
    types: dict[str, str] = {}
    misses: dict[str, Reject] = {}
    for place, result in islice(_sound_results(files), _SEARCHED_RECORDS):
        vectors = result.vector_data.vectors
        for output in untyped:
            column = output.column
            if column in vectors and (stored := _decoder.stored_type(vectors[column])):
                types.setdefault(column, stored)
                misses.pop(column, None)
            elif column not in types and column not in misses:
                misses[column] = _decoder.unusable_vector(output.name, column, None, vectors).at(place)
        if not misses:
            break
    if misses:
        raise next(iter(misses.values())).error()
    return types
