"""Turns serialized ExampleQueryResults, from files or from a factory, into batches.

Protobuf validates each record and re-encodes its vectors canonically. `result_columns` then joins the vectors of
many records, so that each column is decoded only once.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from slicebeam._base.pickled_once import PickledOnce
from slicebeam._base.sizes import BATCH_BYTES, BATCH_ROWS
from slicebeam._base.text import plural, quote
from slicebeam._columns import casting, packed_fields
from slicebeam._columns.batch import Batch, OnReject, Place
from slicebeam._columns.types import Output
from slicebeam.query._formats import memory
from slicebeam.query._formats.partition_folders import PartitionValues, partition_column
from slicebeam.query._formats.records import result_memory
from slicebeam.query._formats.records.bad_record import BadRecord
from slicebeam.query._formats.records.result_columns import EncodedVector, Filler, join_vectors, row_origins
from slicebeam.query._formats.records.result_message import (
    Values,
    find_vector,
    has_foreign_fields,
    parse_result,
    stated_rows,
    stored_type,
    unusable_vector,
    values_field,
)

# An index into the batch's files, the record's number there, and its bytes.
Record = tuple[int, int, bytes]


@dataclass(frozen=True)
class ResultDecoder(PickledOnce):
    """Decodes records into batches of these outputs.

    With `aligned`, every output of a record must have the same number of rows, and batches have origins. With
    `inferred`, the outputs were taken from an earlier record, and any other vector is refused.
    """

    outputs: tuple[Output, ...]
    aligned: bool
    inferred: bool = False
    # Whether a bytes vector must be UTF-8 to serve as a string. A tensor alone makes no difference between the two.
    checks_text: bool = True

    def decode(
        self,
        records: Iterable[Record],
        files: Sequence[str],
        on_reject: OnReject,
        folders: Sequence[PartitionValues] = (),
    ) -> Iterator[Batch]:
        """Yields batches, and rejects bad records. `folders` has each file's partition values, if there are any."""
        wanted = [(out, out.column, values_field(out.type.name), out.type.width) for out in self.outputs]
        fillers, current = self._fillers({}), None
        held: list[list[EncodedVector]] = []
        origins: list[int] = []
        rows = size = 0
        for file, number, data in records:
            if folders and folders[file] != current:
                fillers, current = self._fillers(folders[file]), folders[file]
            try:
                count, encoded = self._encode_vectors(data, wanted, fillers)
            except BadRecord as bad:
                on_reject(bad.at(Place(files[file], number)))
                continue
            except MemoryError as error:
                memory.raise_at(Place(files[file], number), error)
            if not count:
                continue
            held.append(encoded)
            origins += (file, number, count)
            rows, size = rows + count, size + len(data)
            if rows >= BATCH_ROWS or size >= BATCH_BYTES:
                yield self._batch(held, origins, files)
                held, origins, rows, size = [], [], 0, 0
        if held:
            yield self._batch(held, origins, files)

    def _fillers(self, folders: PartitionValues) -> dict[str, pa.Array | BadRecord]:
        """For each output that a record may lack, returns the value to repeat instead, or the error to raise."""
        return {
            output.name: _folder_value(output, folders[output.column])
            if output.column in folders
            else pa.nulls(1, output.type.arrow)
            for output in self.outputs
            if output.optional or output.column in folders
        }

    def _encode_vectors(
        self,
        data: bytes,
        wanted: list[tuple[Output, str, str, int | None]],
        fillers: Mapping[str, pa.Array | BadRecord],
    ) -> tuple[int, list[EncodedVector]]:
        """Checks one record. Returns its number of rows, and each output's encoded values."""
        result = parse_result(data)
        vectors = result.vector_data.vectors
        if not vectors and (self.inferred or len(fillers) == len(wanted) > 0):
            # A query that found nothing may name no vectors.
            if has_foreign_fields(data) or result.stats.output_rows_count:
                raise BadRecord("the record holds data, but no vectors", "Check the program that wrote it.")
            return 0, []
        room = result_memory.to_encode(data) if len(data) > result_memory.LARGE_BYTES else 0
        counts: dict[str, int] = {}
        encoded: list[EncodedVector] = []
        absent: list[tuple[int, pa.Array]] = []
        for output, column, field, width in wanted:
            values = vectors.get(column)
            if values is None and (values := find_vector(result, column)) is None:
                if output.name not in fillers:
                    raise self._unusable(output, vectors)
                if isinstance(filler := fillers[output.name], BadRecord):
                    raise BadRecord(*filler.args)
                absent.append((len(encoded) + len(absent), filler))
                continue
            typed = getattr(values, field)
            count = len(typed.value)
            needs_utf8 = False
            if not count and (stored := values.WhichOneof("values")) != field:
                if (stored, field) != ("bytes_values", "string_values") or self.inferred:
                    raise self._unusable(output, {column: values})
                typed, needs_utf8 = values.bytes_values, self.checks_text
                count = len(typed.value)
            if width:
                if count % width:
                    raise _width_error(output, count)
                count //= width
            counts[output.name] = count
            if room:
                memory.require(room)
            encoded.append(serialized := typed.SerializeToString())
            if needs_utf8:
                _check_utf8(output, serialized)
        if self.inferred and len(vectors) > len(encoded):
            extra = min(set(vectors) - {output.column for output in self.outputs})
            raise BadRecord(
                f"vector {quote(extra)} is not in the first record, from which the outputs were taken",
                "List the query's outputs in the job, or give every record the same vectors.",
            )
        rows = max(counts.values()) if counts else stated_rows(result) if absent else 0
        if self.aligned and counts and min(counts.values()) != rows:
            raise _length_error(counts)
        for index, value in absent:
            encoded.insert(index, Filler(value, rows))
        return rows, encoded

    def _unusable(self, output: Output, vectors: Mapping[str, Values]) -> BadRecord:
        column = output.column
        if self.inferred and column not in vectors:
            return BadRecord(
                f"vector {quote(column)} is missing, although the first record has it",
                "List the query's outputs in the job, or give every record the same vectors.",
            )
        if self.inferred and (stored := stored_type(vectors[column])):
            return BadRecord(
                f"vector {quote(column)} holds {stored}, but {output.type.name} in the first record",
                "Write it with one type in every record.",
            )
        return unusable_vector(output.name, column, output.type.name, vectors)

    def _batch(self, held: list[list[EncodedVector]], origins: list[int], files: Sequence[str]) -> Batch:
        by_output = zip(self.outputs, zip(*held, strict=True), strict=True)
        try:
            columns = {output.name: join_vectors(encoded, output.type) for output, encoded in by_output}
            return Batch(columns, files, row_origins(origins) if self.aligned else None)
        except MemoryError as error:
            # A large record always ends its batch, so the last record is the one to report.
            memory.raise_at(Place(files[origins[-3]], origins[-2]), error)


def _check_utf8(output: Output, serialized: bytes) -> None:
    try:
        packed_fields.split_bytes_fields(1, serialized).cast(pa.large_string())
    except pa.ArrowInvalid:
        raise BadRecord(
            f"output {quote(output.name)} is declared string, but vector {quote(output.column)} holds bytes that "
            "are not UTF-8",
            "Set its type to bytes, or in a plan to BYTES.",
        ) from None


def _folder_value(output: Output, value: bytes | None) -> pa.Array | BadRecord:
    if value is None and output.required:
        return BadRecord(
            f"the folder's {quote(output.column)} is null, and required",
            'Remove "required", or set such records aside with max_rejected.',
        )
    with suppress(casting.Mismatch):
        column, misfits = casting.cast(partition_column(value, output.type, 1), output.type)
        if not misfits:
            return column
    return BadRecord(
        f"output {quote(output.name)} is {output.type}, but its folder has {quote(value or '')}",
        'Correct its type under "outputs", or export this file apart.',
    )


def _length_error(counts: Mapping[str, int]) -> BadRecord:
    short, long = (pick(counts, key=counts.__getitem__) for pick in (min, max))
    return BadRecord(
        f"the vectors differ in length: output {quote(long)} has {plural(counts[long], 'row')}, "
        f"but output {quote(short)} has {counts[short]:,}",
        "Write them with one length, or if a vector holds several values a row, give its output a width.",
    )


def _width_error(output: Output, count: int) -> BadRecord:
    return BadRecord(
        f"output {quote(output.name)} has width {output.type.width}, but vector {quote(output.column)} "
        f"holds {plural(count, 'value')}, which is not a multiple of it",
        "Set its width to the number of values in one row.",
    )
