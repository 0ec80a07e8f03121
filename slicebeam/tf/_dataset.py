"""The kernel of `slicebeam.tf.dataset_to_bigtable`: a dataset's elements as rows of a table."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from slicebeam._base.text import plural, printable, quote
from slicebeam._columns import byte_strings
from slicebeam._columns.batch import Batch, rebatch
from slicebeam.bigtable._client import table_keywords
from slicebeam.bigtable._client.opening import open_table
from slicebeam.bigtable._layout.event_time import LAST_MS
from slicebeam.bigtable._layout.key_template import KeyTemplate
from slicebeam.bigtable._layout.row_layout import Cell
from slicebeam.bigtable._layout.template_layout import TemplateLayout
from slicebeam.bigtable._table import limits
from slicebeam.bigtable._table.interface import SERVER_TIME, Mutations, Settings
from slicebeam.errors import DataError, JobError

# Every other column is named family:qualifier.
_KEY = "key"
_ELEMENTS = "Give elements of a row key and one value for each column, all string scalars."


def write_dataset(
    dataset: tf.data.Dataset,
    url: str,
    column_families: tf.Tensor,
    columns: tf.Tensor,
    timestamp: tf.Tensor,
    settings: Settings,
    create_table: bool,
) -> None:
    cells = _cells(column_families, columns)
    timestamp_ms = _timestamp_ms(timestamp)
    _check_elements(dataset.element_spec, len(cells))
    # The layout is used only to check rows. It cannot write them, as its qualifiers are text and these are bytes.
    checks = tuple(Cell(family, printable(qualifier), name) for name, (family, qualifier) in cells.items())
    layout = TemplateLayout(KeyTemplate(f"{{{_KEY}}}"), checks, "binary")
    with open_table(url, settings) as table:
        table_keywords.prepare(table, layout.families, create_table)
        writer, start = table.writer(settings.max_rows_per_second), 0
        for batch in rebatch(_batches(dataset, [_KEY, *cells], settings.batch_rows)):
            keys = batch.columns[_KEY]
            if faults := layout.faults(batch.columns, keys):
                index, reason = faults[0].index, faults[0].reason
                raise DataError(
                    f"dataset, element {start + index} (row {quote(keys[index].as_py())}): {reason}.\n"
                    "Correct it or filter it out. Earlier elements may have been written."
                )
            values = [(family, qualifier, batch.columns[name]) for name, (family, qualifier) in cells.items()]
            writer.write(Mutations(keys, values, timestamp_ms))
            start += batch.rows
        writer.flush()


def _cells(families: tf.Tensor, qualifiers: tf.Tensor) -> dict[str, tuple[str, bytes]]:
    """Each column's family and qualifier, by its printable name."""
    for argument, tensor in (("column_families", families), ("columns", qualifiers)):
        if tensor.shape.rank != 1:
            raise JobError(
                f"{argument}: this must be a vector, but has the shape {tensor.shape}.\nGive a list."
            )
    if len(families) != len(qualifiers):
        raise JobError(
            f"columns: len(column_families) != len(columns), {len(families)} against {len(qualifiers)}.\n"
            "Give one family for each column."
        )
    if not 0 < len(qualifiers) <= limits.REQUEST_MUTATIONS:
        raise JobError(
            f"columns: there are {len(qualifiers):,}.\nGive from 1 to {limits.REQUEST_MUTATIONS:,} columns."
        )
    cells = {}
    for family, qualifier in zip(map(printable, families.numpy()), qualifiers.numpy(), strict=True):
        limits.check_family(family)
        if len(qualifier) > limits.QUALIFIER_BYTES:
            reason = limits.too_large(quote(qualifier), len(qualifier), limits.QUALIFIER_BYTES)
            raise JobError(f"columns: {reason}.\nGive it a shorter name.")
        name = f"{family}:{printable(qualifier)}"
        if name in cells:
            raise JobError(f"columns: {quote(name)} is named twice.\nRemove one of the two.")
        cells[name] = family, qualifier
    return cells


def _timestamp_ms(timestamp: tf.Tensor) -> int:
    if timestamp.shape.rank != 0:
        raise JobError(f"timestamp: this must be a scalar, but has the shape {timestamp.shape}.\nGive one.")
    value = int(timestamp)
    if not SERVER_TIME <= value <= LAST_MS:
        raise JobError(
            f"timestamp must be >= -1 and <= {LAST_MS}, but is {value}.\n"
            "Give milliseconds since 1970, or -1 for the server's time."
        )
    return value


def _check_elements(structure: Any, columns: int) -> None:
    specs = tf.nest.flatten(structure)
    if len(specs) != columns + 1:
        raise JobError(
            f"dataset: an element has {plural(len(specs), 'tensor')}, but a key and "
            f"{plural(columns, 'column')} take {columns + 1}.\n{_ELEMENTS}"
        )
    for index, spec in enumerate(specs):
        if not isinstance(spec, tf.TensorSpec) or spec.dtype != tf.string:
            raise JobError(f"dataset: tensor {index} is not a string tensor, but {spec}.\n{_ELEMENTS}")
        if not spec.shape.is_compatible_with([]):
            raise _not_scalar(index, spec.shape)


def _not_scalar(index: int, shape: tf.TensorShape) -> JobError:
    return JobError(f"dataset: tensor {index} is not a scalar, but has the shape {shape}.\n{_ELEMENTS}")


def _batches(dataset: tf.data.Dataset, names: Sequence[str], rows: int) -> Iterator[Batch]:
    for packed in dataset.batch(rows).map(_pack).prefetch(1):
        columns = {}
        for index, (name, (sizes, content)) in enumerate(zip(names, packed, strict=True)):
            if sizes.shape.rank != 1:  # The dataset did not declare this shape.
                raise _not_scalar(index, sizes.shape[1:])
            offsets = np.append(0, np.cumsum(sizes.numpy(), dtype=np.int64))
            columns[name] = byte_strings.from_offsets(offsets, content.numpy())
        yield Batch(columns, (), None)


@tf.autograph.experimental.do_not_convert
def _pack(*batch: Any) -> tuple[tuple[tf.Tensor, tf.Tensor], ...]:
    """Each column as its sizes and one string, so that Python never makes an object for a cell."""
    return tuple(
        (tf.strings.length(column), tf.strings.reduce_join(tf.reshape(column, [-1])))
        for column in tf.nest.flatten(batch)
    )
