"""Adapts an open source so that its outputs line up as rows, without reading its input again."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from slicebeam._columns.types import Output, ValueType
from slicebeam.errors import DataError
from slicebeam.query._formats.records.items import FILES
from slicebeam.query._formats.records.result_decoder import ResultDecoder
from slicebeam.query._formats.records.results import ResultsSource, vector_types
from slicebeam.query._interface.source import Declared, InputFile, Source
from slicebeam.query._sources.computed import ComputedSource
from slicebeam.query._sources.implicit import IMPLICIT_TYPES, WithImplicitColumns, implicit_output
from slicebeam.query._sources.tabular import TabularSource


def as_rows(source: Source, used: Sequence[str]) -> Source:
    """Returns a source whose outputs must all have one length.

    Any of the `used` names that is `_file`, `_row` or a partition folder's column is added as an output.
    """
    names, folders = {output.name for output in source.outputs}, folder_types(source)
    new = [name for name in dict.fromkeys(used) if name not in names]
    implicit = tuple(implicit_output(Declared(name, name)) for name in new if name in IMPLICIT_TYPES)
    of_folders = tuple(
        Output(name, name, folders[name]) for name in new if name in folders.keys() - IMPLICIT_TYPES
    )
    if isinstance(source, ComputedSource):
        # Its SQL may use some of them already.
        stored = as_rows(source.stored, [output.name for output in of_folders + implicit])
        return replace(source, stored=stored, outputs=source.outputs + of_folders + implicit)
    return with_outputs(source, of_folders + implicit)


def with_outputs(source: Source, added: Sequence[Output]) -> Source:
    """Returns a source of rows that has these outputs too."""
    implicit = tuple(output for output in added if output.column in IMPLICIT_TYPES)
    others = tuple(output for output in added if output.column not in IMPLICIT_TYPES)
    outputs = source.outputs + others + implicit
    if isinstance(source, WithImplicitColumns):
        stored = _aligned(source.stored, others)
        return replace(source, stored=stored, added=source.added + implicit, outputs=outputs)
    source = _aligned(source, others)
    if not implicit:
        return source
    return WithImplicitColumns(source, implicit, outputs, not isinstance(source, TabularSource))


def with_only(source: Source, names: Collection[str], may_be_empty: bool = False) -> Source:
    """Returns a source of these outputs, which filters no row, and rejects none for another column or for a null.

    It may have more outputs. Results keep all of theirs, as they are rejected only by the record.
    With `may_be_empty`, no stored column need be read for the sake of `_file` and `_row`.
    """
    kept = tuple(replace(output, required=False) for output in source.outputs if output.name in names)
    if isinstance(source, ComputedSource):
        expressions = {name: one for name, one in source.expressions.items() if name in names}
        inputs = {one.name for expression in expressions.values() for one in expression.inputs}
        stored = with_only(source.stored, inputs | (set(names) - expressions.keys()))
        return replace(
            source, stored=stored, outputs=kept, expressions=expressions, where=None, where_inputs=None
        )
    if isinstance(source, WithImplicitColumns):
        return replace(source, stored=with_only(source.stored, names, may_be_empty), outputs=kept)
    if isinstance(source, TabularSource) and (kept or (may_be_empty and source.knows_rows)):
        return replace(source, outputs=kept)
    return source


def unconverted(source: Source) -> Source:
    """Returns a source that leaves types and `required` to its caller. Results always have their outputs' types."""
    if isinstance(source, ResultsSource) and isinstance(source.decoder, ResultDecoder):
        outputs = tuple(replace(output, required=False) for output in source.outputs)
        return replace(source, decoder=replace(source.decoder, outputs=outputs))
    return replace(source, converts=False) if isinstance(source, TabularSource) else source


def folder_types(source: Source) -> Mapping[str, ValueType]:
    """The columns of partition folders that `as_rows` can add."""
    source = innermost(source)
    return source.folders if isinstance(source, TabularSource | ResultsSource) else {}


def reads_reports(source: Source) -> bool:
    """Whether its files are of a kind that federated clients send: results, checkpoints or FCv1 reports."""
    source = innermost(source)
    if isinstance(source, ResultsSource):
        return isinstance(source.items, type(FILES))
    return isinstance(source, TabularSource) and not source.knows_rows


def is_known_name(source: Source, files: Sequence[InputFile], name: str) -> bool:
    """Whether an output or a stored column has this name, as far as the input's first records tell."""
    if any(output.name == name for output in source.outputs):
        return True
    stored = innermost(source)
    with suppress(DataError):  # Damage is reported when the run reads it.
        if isinstance(stored, TabularSource):
            return name in stored.seen or name in stored.format.first_names(files)
        if isinstance(stored, ResultsSource) and reads_reports(stored):
            return name in vector_types(stored, files, ())
    return False


def innermost(source: Source) -> Source:
    while isinstance(source, WithImplicitColumns | ComputedSource):
        source = source.stored
    return source


def _aligned(source: Source, added: tuple[Output, ...]) -> Source:
    if isinstance(source, TabularSource):
        return replace(source, outputs=source.outputs + added)
    if isinstance(source, ResultsSource) and isinstance(source.decoder, ResultDecoder):
        return replace(source, decoder=replace(source.decoder, outputs=source.outputs + added, aligned=True))
    return source
