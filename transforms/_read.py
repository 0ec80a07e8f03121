"""ReadExampleQueries: a source as Arrow record batches."""

import os
from collections.abc import Iterable, Iterator, Mapping

import apache_beam as beam
import pyarrow as pa

from slicebeam._base.csv_options import parse_options
from slicebeam._base.job_keys import FORMATS
from slicebeam._base.passwords import without_password
from slicebeam._base.sizes import chosen_sizes
from slicebeam._base.text import quote, suggest
from slicebeam._columns.batch import rebatch, refuse
from slicebeam._storage import filesystem
from slicebeam._storage.filesystem import StrPath
from slicebeam.errors import JobError
from slicebeam.query._connectors.listing import group_inputs
from slicebeam.query._connectors.one_version import blaming_changes, check_unchanged, one_version
from slicebeam.query._connectors.registry import connect
from slicebeam.query._interface.connector import Connector, SourceSpec
from slicebeam.query._interface.source import Shard, Source
from slicebeam.query._plans.declared_outputs import Spelled, parse_outputs


@beam.typehints.with_output_types(pa.RecordBatch)
class ReadExampleQueries(beam.PTransform):
    """Reads any source but a factory's. The arguments are spelled as the keys of a job's query.

    The files are listed, or the table's version is pinned, when the transform is applied. A bad record fails the
    pipeline.
    """

    def __init__(
        self,
        source: StrPath,
        outputs: Spelled | None = None,
        *,
        format: str | None = None,
        csv: Mapping[str, object] | None = None,
        sql: str | None = None,
        version: int | None = None,
        labels: Mapping[str, StrPath] | None = None,
        where: str | None = None,
    ) -> None:
        super().__init__()
        self._declared = parse_outputs(outputs, "ReadExampleQueries")
        if format not in (None, *FORMATS):
            raise JobError(
                f"ReadExampleQueries: there is no format {quote(str(format))}.\n{suggest(str(format), FORMATS)}"
            )
        self._spec = SourceSpec(
            os.fspath(source),
            os.getcwd(),
            format,
            options=None if csv is None else parse_options(csv, "ReadExampleQueries, csv"),
            labels={name: os.fspath(path) for name, path in (labels or {}).items()},
            where=where,
            sql=sql,
            version=version,
        )

    def _connect(self) -> Connector:
        if connector := connect(self._spec):
            return connector
        uri = self._spec.source and self._spec.resolve(self._spec.source)
        if not filesystem.has_store(uri):
            raise JobError(
                f"ReadExampleQueries: no file system handles {quote(without_password(uri))}.\n"
                "Give a local path or one that Beam can open, such as gs://. Factories serve only jobs."
            )
        raise JobError(f'ReadExampleQueries: no file matches "{uri}".\nCheck the source.')

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        connector = self._connect()
        files = connector.files
        with blaming_changes(files), filesystem.explained():
            source = connector.open(self._declared, aligned=True)
        sizes = chosen_sizes()
        # Grouping spreads the work on every runner, which Reshuffle does not.
        return (
            begin
            | "List" >> beam.Create(list(enumerate(group_inputs(files, sizes) or [()])), reshuffle=False)
            | "SpreadFiles" >> beam.GroupByKey()
            | "Split" >> beam.ParDo(_SplitFn(source, sizes.shard_bytes))
            | "SpreadShards" >> beam.GroupByKey()
            | "Read" >> beam.ParDo(_ReadFn(source))
        )


class _SplitFn(beam.DoFn):
    def __init__(self, source: Source, shard_bytes: int) -> None:
        super().__init__()
        self._source, self._shard_bytes = source, shard_bytes

    def process(self, group: tuple[int, Iterable[Shard]]) -> Iterator[tuple[tuple[int, int], Shard]]:
        number, (shard,) = group
        with blaming_changes([span.file for span in shard]), filesystem.explained():
            parts = self._source.split(shard, self._shard_bytes)
        for index, part in enumerate(parts):
            yield (number, index), part


class _ReadFn(beam.DoFn):
    def __init__(self, source: Source) -> None:
        super().__init__()
        self._source = source

    def process(self, group: tuple[tuple[int, int], Iterable[Shard]]) -> Iterator[pa.RecordBatch]:
        _, (shard,) = group
        outputs, is_empty = self._source.outputs, True
        schema = pa.schema(output.type.field(output.name) for output in outputs)
        with one_version(span.file for span in shard), filesystem.explained():
            for batch in rebatch(self._source.read(shard, refuse)):
                assert batch.origins is not None
                # Later steps may write a batch at once, so none leaves before its own files are checked.
                first, last = batch.origins[[0, -1], 0]
                check_unchanged([span.file for span in shard[first : last + 1]])
                is_empty = False
                yield pa.record_batch([batch.columns[name] for name in schema.names], schema=schema)
        if is_empty and outputs:  # Later steps still learn the names and types.
            yield pa.record_batch([pa.nulls(0, field.type) for field in schema], schema=schema)
