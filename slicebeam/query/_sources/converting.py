"""Converts a batch of stored or computed columns to the outputs' types, and rejects the rows that do not fit."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from slicebeam._base.text import quote
from slicebeam._columns import arrays, casting
from slicebeam._columns.batch import Batch, Faults, OnReject
from slicebeam._columns.types import Output
from slicebeam.errors import DataError

_UNFIT = 'Correct the value, or under "outputs" give the column a type that holds it or leave it out.'
_REQUIRED = 'Fill it in, remove "required", or set such rows aside with max_rejected.'


def converted(
    batch: Batch,
    outputs: Iterable[Output],
    on_reject: OnReject,
    lacks_uint64: bool,
    *,
    computed: Collection[str] = (),
    folder_values: Mapping[str, bytes | None] | None = None,
) -> Batch:
    """The batch has a column by each output's name. Some are `computed`, and some come from a partition folder."""
    columns, faults = {}, Faults()
    for output in outputs:
        is_computed = output.name in computed
        subject = f"output {quote(output.name)}" if is_computed else f"column {quote(output.column)}"
        try:
            column, misfits = casting.cast(
                batch.columns[output.name], output.type, lacks_uint64 and not is_computed
            )
        except casting.Mismatch as mismatch:
            cause = f"{subject} {mismatch}"
            if folder_values and output.name in folder_values:
                cause = f"its folder has {quote(folder_values[output.name] or '')}"
            raise DataError(
                f"{batch.place(0).file}: output {quote(output.name)} is {output.type}, but {cause}.\n"
                'Correct its type under "outputs", or export this file apart.'
            ) from None
        columns[output.name] = column
        for row, cause in misfits.items():
            faults.setdefault(row, (f"{subject} {cause}", _remedy(cause)))
        if output.required and column.null_count:
            for row in arrays.rows_where(~arrays.validity(column)):
                faults.setdefault(row, (f"{subject} is null, and required", _REQUIRED))
    return replace(batch, columns=columns).rejecting(faults, on_reject)


def _remedy(cause: str) -> str:
    if isinstance(cause, casting.OtherLength):
        return f'{_UNFIT} Lists of any length need "list: true".'
    return f'{_UNFIT} The type "json" holds such a list.' if cause == casting.NULL_INSIDE else _UNFIT
