"""Makes the source that reads a query's files, or its factory's answer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from slicebeam._columns.types import ValueType
from slicebeam.errors import DataError, Error, JobError
from slicebeam.query._formats import empty_files
from slicebeam.query._formats.detect import detect_format
from slicebeam.query._formats.partition_folders import partition_types, with_partitions
from slicebeam.query._formats.records.direct import DirectDecoder
from slicebeam.query._formats.records.items import FILES, Items
from slicebeam.query._formats.records.results import ResultsSource, open_results, vector_types
from slicebeam.query._formats.registry import TRAITS, open_reader
from slicebeam.query._interface.file_format import ColumnTypes, Format, OpenFormat, OpenRequest
from slicebeam.query._interface.source import Declared, InputFile, Source
from slicebeam.query._sources.as_rows import as_rows
from slicebeam.query._sources.computed_inputs import as_declared, with_sought
from slicebeam.query._sources.computed_opening import open_computed
from slicebeam.query._sources.implicit import IMPLICIT_TYPES, WithImplicitColumns, implicit_output
from slicebeam.query._sources.labels import open_labelled, with_label_outputs
from slicebeam.query._sources.output_choice import choose_outputs
from slicebeam.query._sources.tabular import TabularSource


def open_format(format: str, request: OpenRequest) -> tuple[Format, ColumnTypes]:
    """Opens any format but `results`, and returns the columns that a query without `outputs` would have."""
    reader, columns = _open_stored(format, request)
    return reader, _undeclared_columns(format, request, columns)


def open_source(
    files: Sequence[InputFile],
    declared: Sequence[Declared] | None,
    *,
    aligned: bool,
    implicit: Sequence[str] = (),
    items: Items = FILES,
    direct: str | None = None,
    format: str | None = None,
    options: Mapping[str, Any] | None = None,
    table: OpenFormat | None = None,
    max_rejected: int = 0,
    labels: Mapping[str, str] | None = None,
    where: str | None = None,
) -> Source:
    """The source of the `declared` outputs, or else of every stored column, and then of `implicit`.

    `aligned` says that the outputs are needed as rows. `implicit` names `_file` or `_row`; one that is
    already an output's name is not added again. With `direct`, the items are not parsed: they are the one
    stored output, of that name. `format` is told from the content unless it is given; `options` are its own.
    `table` opens the reader of a table, whose splits the `files` then are. `where` leaves rows out.
    """
    declared = with_label_outputs(declared, labels) if labels else declared
    plain = [output for output in declared or () if not output.expr]
    added = [implicit_output(output) for output in plain if output.column in IMPLICIT_TYPES]
    from_files = None if declared is None else [o for o in plain if o.column not in IMPLICIT_TYPES]
    format = format or (detect_format(files, from_files) if items is FILES and not direct else "results")
    first = next((file for file in files if items is not FILES or not empty_files.is_skipped(file)), None)
    if items is FILES:
        empty_files.warn_of_skipped(files)
    if options and format != "csv" and first:
        raise JobError(f'"csv" is set, but {first.path} is {format}.\nRemove it, or set "format: csv".')
    request = OpenRequest(
        files, from_files, options=options or {}, max_rejected=max_rejected, labels=labels or {}
    )
    if labels and (format == "results" or not first):
        raise _unlabelled(files[0].path, first is None)

    def open_stored(sought: Sequence[str] | None) -> tuple[Source, ColumnTypes]:
        """`sought` are the columns that the query's SQL names, or None if it has no SQL."""
        if table:
            reader, columns = table(with_sought(request, sought or (), unless_typed=True))
            return TabularSource(reader, choose_outputs(request, columns), seen=frozenset(columns)), columns
        if direct:
            return ResultsSource(items, DirectDecoder(direct)), {}
        if not first and any(one.is_list or one.type == "json" for one in from_files or ()):
            return _open_tabular("jsonl", request, sought or ())  # Results could not have these types.
        if format == "results" or not first:  # Empty files are read alike in every format.
            results = open_results(items, files, from_files, aligned or bool(added))
            return results, {} if sought is None else vector_types(results, files, sought)
        return _open_tabular(format, request, sought or ())

    if where is not None or len(plain) < len(declared or ()):
        return as_rows(open_computed(open_stored, files, declared, where), implicit)
    stored, _ = open_stored(None)
    if from_files == [] and (added or implicit):
        raise JobError(
            "A query's only outputs are _file or _row, which do not tell how many rows it has.\n"
            "Add an output that is stored in its files."
        )
    if added:
        by_name = {output.name: output for output in (*stored.outputs, *added)}
        outputs = tuple(by_name[o.name] for o in declared or () if o.name in by_name)
        stored = WithImplicitColumns(stored, tuple(added), outputs, not isinstance(stored, TabularSource))
    return as_rows(stored, implicit) if implicit else stored


def _open_tabular(format: str, request: OpenRequest, sought: Sequence[str]) -> tuple[Source, ColumnTypes]:
    """Also returns the columns, with the types that SQL is to see in the `sought` ones."""
    traits, folders = TRAITS[format], partition_types(request.files)
    seeking = with_sought(request, sought, unless_typed=traits.stores_text)
    reader, stored = (
        _open_without_schema(format, seeking, folders)
        if traits.searches_for_columns
        else _open_stored(format, seeking)
    )
    if traits.holds_tensors:
        stored = _with_later_tensors(format, seeking, stored)
    # Files with no rows may not even name their columns, and then no types are known.
    every = {**folders, **stored} if stored else {}
    columns = _undeclared_columns(format, request, stored) if request.declared is None else every
    source = TabularSource(
        reader,
        choose_outputs(request, columns),
        knows_rows=not traits.holds_tensors,
        folders={
            name: kind for name in folders if isinstance(kind := stored.get(name, folders[name]), ValueType)
        },
        unstored=frozenset(folders.keys() - stored.keys()),
        seen=frozenset(every),
    )
    typed = [one for one in request.declared or () if one.type and one.column in sought]
    return source, as_declared(every, typed, source, traits.stores_text)


def _open_stored(format: str, request: OpenRequest) -> tuple[Format, ColumnTypes]:
    files = [file for file in request.files if not empty_files.is_skipped(file)]
    request = replace(request, files=files)
    if request.labels:
        return open_labelled(partial(open_reader, format), request, TRAITS[format].holds_tensors)
    return open_reader(format, request)


def _unlabelled(path: str, is_empty: bool) -> Error:
    if is_empty:
        return DataError(f"{path}: the file is empty, and so has no rows for the labels.\nWrite it again.")
    return JobError(f'{path}: query results hold vectors, and have no rows to name.\nRemove "labels".')


def _undeclared_columns(format: str, request: OpenRequest, stored: ColumnTypes) -> ColumnTypes:
    """Returns the columns of a query without `outputs`."""
    if TRAITS[format].includes_partitions:
        return with_partitions(stored, request.files, request.thorough)
    return stored


def _open_without_schema(
    format: str, request: OpenRequest, folders: ColumnTypes
) -> tuple[Format, ColumnTypes]:
    """Opens a format that searches its records for the declared columns.

    A partition folder's column is searched for only if the first records have it. Otherwise the search would read
    all the input in vain.
    """
    if request.declared is None:
        return _open_stored(format, request)
    certain = [one for one in request.declared if one.column not in folders]
    reader, columns = _open_stored(format, replace(request, declared=certain))
    stored = [one for one in request.declared if one.column not in folders or one.column in columns]
    return (reader, columns) if stored == certain else _open_stored(format, replace(request, declared=stored))


def _with_later_tensors(format: str, request: OpenRequest, columns: ColumnTypes) -> ColumnTypes:
    """The first file gives the types, but an optional tensor may be only in a later one."""
    sought = [one for one in request.declared or () if one.optional and not (one.type and one.width)]
    for file in reversed(request.files[1:]):
        if not (sought := [one for one in sought if one.column not in columns]):
            break
        columns = {**_open_stored(format, OpenRequest([file], sought))[1], **columns}
    return columns
