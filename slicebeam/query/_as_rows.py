"""Makes an open source give rows, without another look at its input."""

from collections.abc import Sequence
from dataclasses import replace

from slicebeam.query._decoder import ResultDecoder
from slicebeam.query._implicit import WithImplicitColumns, implicit_output
from slicebeam.query._results import ResultsSource
from slicebeam.query._source import Declared, Source
from slicebeam.query._tabular import TabularSource


def as_rows(source: Source, implicit: Sequence[str]) -> Source:
    """With outputs of one length, and with each `implicit` column that is not yet an output's name."""
    names = {output.name for output in source.outputs}
    extra = tuple(
        implicit_output(Declared(name, name)) for name in dict.fromkeys(implicit) if name not in names
    )
    if isinstance(source, WithImplicitColumns):
        return replace(source, added=source.added + extra, outputs=source.outputs + extra)
    if isinstance(source, ResultsSource) and isinstance(source.decoder, ResultDecoder):
        source = replace(source, decoder=replace(source.decoder, aligned=True))
    if not extra:
        return source
    return WithImplicitColumns(source, extra, source.outputs + extra, not isinstance(source, TabularSource))
