"""The `results` format: items that are serialized ExampleQueryResults, from files or from a factory."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from slicebeam._base.text import quote
from slicebeam._columns.batch import Batch, OnReject, Place, Reject
from slicebeam._columns.types import Output, ValueType
from slicebeam.errors import JobError
from slicebeam.protos.example_query_result_pb2 import SourcedQueryResult
from slicebeam.query._formats import memory
from slicebeam.query._formats.partition_folders import partition_types, partitions
from slicebeam.query._formats.records.bad_record import BadRecord
from slicebeam.query._formats.records.direct import DirectDecoder
from slicebeam.query._formats.records.items import FILES, Items, paths
from slicebeam.query._formats.records.result_decoder import Record, ResultDecoder
from slicebeam.query._formats.records.result_message import (
    find_vector,
    parse_result,
    stored_type,
    unusable_vector,
)
from slicebeam.query._interface.source import Declared, InputFile, Shard, Span

Decoder = ResultDecoder | DirectDecoder
_Results = Iterator[tuple[Place, SourcedQueryResult]]

# A vector that this many records lack is misspelled, and the rest of the input need not be searched for it.
_SEARCHED_RECORDS = 100


@dataclass(frozen=True)
class ResultsSource:
    items: Items
    decoder: Decoder
    # The columns of partition folders, which may be added to the outputs.
    folders: Mapping[str, ValueType] = field(default_factory=dict)

    @property
    def outputs(self) -> tuple[Output, ...]:
        return self.decoder.outputs

    def split(self, shard: Shard, shard_bytes: int) -> list[Shard]:
        return self.items.split(shard, shard_bytes)

    def read(self, shard: Shard, on_reject: OnReject) -> Iterator[Batch]:
        records = self.items.records(shard, on_reject)
        if self.folders and isinstance(self.decoder, ResultDecoder):
            return self.decoder.decode(
                records, paths(shard), on_reject, [partitions(span.file) for span in shard]
            )
        return self.decoder.decode(records, paths(shard), on_reject)


def open_results(
    items: Items, files: Sequence[InputFile], declared: Sequence[Declared] | None, aligned: bool
) -> ResultsSource:
    def peek() -> Iterator[Record]:
        return items.records(tuple(map(Span, files)), lambda _: None)

    folders = partition_types(files) if items is FILES else {}
    decoder = result_decoder(peek, [file.path for file in files], declared, aligned, folders)
    return ResultsSource(items, decoder, folders)


def vector_types(
    source: ResultsSource, files: Sequence[InputFile], sought: Sequence[str]
) -> dict[str, ValueType]:
    """The types of the source's columns, the first record's vectors, and the `sought` ones that any record has.

    There are none if no record has a vector.
    """

    def results() -> _Results:
        records = partial(source.items.records, tuple(map(Span, files)), lambda _: None)
        return _valid_results(records, [file.path for file in files])

    if not (first := _first_vectors(results())):
        return {}
    types = {**source.folders, **{one.column: ValueType(one.type) for one in first if one.type}}
    types |= {output.column: output.type for output in source.outputs}
    known = {name.lower() for name in types}
    for name in (name for name in sought if name.lower() not in known):
        vectors = (find_vector(result, name) for _, result in results())
        if kind := next(filter(None, (stored_type(one) for one in vectors if one is not None)), None):
            types[name] = ValueType(kind)
    return types


def result_decoder(
    peek: Callable[[], Iterable[Record]],
    files: Sequence[str],
    declared: Sequence[Declared] | None,
    aligned: bool,
    folders: Mapping[str, ValueType] | None = None,
) -> ResultDecoder:
    """Makes the decoder, inferring undeclared types from the first records.

    If there are no records, outputs with no declared type are left out.
    """
    wanted = _first_vectors(_valid_results(peek, files)) if declared is None else declared
    for output in wanted:
        if output.is_list or output.type == "json":
            raise JobError(
                f"output {quote(output.name)}: query results hold flat vectors, and no lists or JSON.\n"
                "Give it a plain type, with a width if each row has several values."
            )
    untyped = [output for output in wanted if output.type is None]
    stored = _stored_types(_valid_results(peek, files), untyped, folders or {})
    outputs = tuple(
        Output(
            output.name, output.column, ValueType(type_name, output.width), output.required, output.optional
        )
        for output in wanted
        if (type_name := output.type or stored.get(output.column))
    )
    return ResultDecoder(outputs, aligned, inferred=declared is None)


def _valid_results(peek: Callable[[], Iterable[Record]], files: Sequence[str]) -> _Results:
    """Skips bad records: reading rejects them later, when they can be counted."""
    for file, number, data in peek():
        place = Place(files[file], number)
        try:
            yield place, parse_result(data)
        except BadRecord:
            continue
        except MemoryError as error:
            memory.raise_at(place, error)


def _first_vectors(results: _Results) -> list[Declared]:
    for _, result in results:
        if vectors := result.vector_data.vectors:
            return [Declared(name, name, stored_type(vectors[name])) for name in sorted(vectors)]
    return []


def _stored_types(
    results: _Results, untyped: Sequence[Declared], folders: Mapping[str, ValueType]
) -> dict[str, str]:
    """Infers each column's type from the first record that has it, or else from its partition folder."""
    if not untyped:
        return {}
    types: dict[str, str] = {}
    of_folders: dict[str, str] = {}
    misses: dict[str, Reject] = {}
    absent: dict[Declared, str] = {}
    for count, (place, result) in enumerate(results, 1):
        vectors = result.vector_data.vectors
        for output in untyped:
            column = output.column
            values = find_vector(result, column)
            if values is not None and (stored := stored_type(values)):
                types.setdefault(column, stored)
                misses.pop(column, None)
                absent.pop(output, None)
            elif column in folders and values is None:
                of_folders[column] = folders[column].name
            elif column not in types and output.optional:
                absent.setdefault(output, place.file)
            elif column not in types and column not in misses:
                misses[column] = unusable_vector(output.name, column, None, vectors).at(place)
        # An optional vector may first appear in any record.
        if count >= _SEARCHED_RECORDS if misses else not absent:
            break
    if misses:
        raise next(iter(misses.values())).error()
    for output, path in absent.items():
        raise output.untyped_error(path)
    return of_folders | types
