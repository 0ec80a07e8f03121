"""Makes the layout of a `rows` entry, and refuses one that Bigtable could not hold."""

from collections.abc import Mapping

from slicebeam._base.text import quote, suggest
from slicebeam._columns.types import ValueType
from slicebeam.bigtable._layout import cell_encoding
from slicebeam.bigtable._layout.event_time import EventTime
from slicebeam.bigtable._layout.key_template import KeyTemplate
from slicebeam.bigtable._layout.row_layout import Cell
from slicebeam.bigtable._layout.template_layout import TemplateLayout
from slicebeam.bigtable._table import limits
from slicebeam.errors import JobError


def build_layout(
    types: Mapping[str, ValueType],
    *,
    key: str,
    family: str | None = None,
    cells: Mapping[str, str] | None = None,
    encoding: str = "binary",
    salt: int | None = None,
    time: EventTime | None = None,
    delete: bool = False,
) -> TemplateLayout:
    """Builds the layout of one `rows` entry over outputs of these types.

    The caller adds the place to any JobError.
    """
    template = KeyTemplate(key, salt)
    template.check(types)
    cell_encoding.check_encoding(encoding)
    if delete:
        if family is not None or cells is not None or time is not None:
            raise JobError(
                '"delete" removes whole rows, in every family and at every time.\n'
                'Remove "family", "cells" and "timestamp" from this entry.'
            )
        return TemplateLayout(template, (), encoding)
    if time is not None:
        time.check(types)
    if family is not None:
        limits.check_family(family)
    if cells is None:
        chosen = _default_cells(types, template, family)
    else:
        chosen = [_named_cell(name, output, family) for name, output in cells.items()]
    check_cell_names(chosen)
    for cell in chosen:
        _check_output(cell, types)
    return TemplateLayout(template, tuple(chosen), encoding, time)


def _default_cells(types: Mapping[str, ValueType], key: KeyTemplate, family: str | None) -> list[Cell]:
    if family is None:
        raise JobError('the cells have no column family.\nSet "family", or list "cells" as family:qualifier.')
    unused = [name for name in types if name not in key.fields]
    if not unused:
        raise JobError(
            "the key uses every output, which leaves a row no cell.\n"
            'Add an output, or name one of the key\'s under "cells".'
        )
    return [Cell(family, name, name) for name in unused]


def _named_cell(name: str, output: str, family: str | None) -> Cell:
    if ":" in name:
        own_family, qualifier = name.split(":", 1)
        return Cell(own_family, qualifier, output)
    if family is None:
        raise JobError(
            f'the cell {quote(name)} has no column family.\nWrite it as family:qualifier, or set "family".'
        )
    return Cell(family, name, output)


def check_cell_names(cells: list[Cell]) -> None:
    if not cells:
        raise JobError('"cells" is empty, and a row needs a cell.\nName one, or leave "cells" out.')
    if len(cells) > limits.REQUEST_MUTATIONS:
        raise JobError(
            f"a row has {len(cells):,} cells, and Bigtable writes at most {limits.REQUEST_MUTATIONS:,} at once.\n"
            "Write fewer cells, or gather numbers in outputs with a width."
        )
    seen: set[str] = set()
    for cell in cells:
        name = str(cell)
        limits.check_family(cell.family)
        _check_qualifier(cell.qualifier)
        if name in seen:
            raise JobError(f"the cell {quote(name)} is named twice.\nRemove one of the two.")
        seen.add(name)


def _check_output(cell: Cell, types: Mapping[str, ValueType]) -> None:
    assert cell.output is not None
    if cell.output not in types:
        raise JobError(
            f"the cell {quote(str(cell))} takes {quote(cell.output)}, which is not an output.\n"
            + suggest(cell.output, types)
        )
    cell_encoding.check_type(types[cell.output], f"output {quote(cell.output)}")


def _check_qualifier(qualifier: str) -> None:
    try:
        size = len(qualifier.encode())
    except UnicodeEncodeError:
        raise JobError(
            f"the qualifier {quote(qualifier)} is not valid Unicode.\nWrite it in UTF-8."
        ) from None
    if size > limits.QUALIFIER_BYTES:
        reason = limits.too_large(f"the qualifier {quote(qualifier)}", size, limits.QUALIFIER_BYTES)
        raise JobError(f'{reason}.\nGive the cell a shorter name under "cells".')
