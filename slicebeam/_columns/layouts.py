"""Arrow's newer layouts, in which polars and others store text. Arrow cannot filter or cast all of them."""

import pyarrow as pa
import pyarrow.compute as pc

from slicebeam._columns import arrays

_TEXT_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def without_text_views(arrow: pa.DataType) -> pa.DataType:
    """The type that holds the same values, with no view of text at any depth."""

    def field(one: pa.Field) -> pa.Field:
        return one.with_type(without_text_views(one.type))

    if isinstance(arrow, pa.JsonType):
        return pa.json_(without_text_views(arrow.storage_type))
    if isinstance(arrow, pa.BaseExtensionType):
        storage = without_text_views(arrow.storage_type)
        return arrow if storage == arrow.storage_type else storage
    if pa.types.is_struct(arrow):
        return pa.struct(map(field, arrow))
    if pa.types.is_map(arrow):
        return pa.map_(field(arrow.key_field), field(arrow.item_field), arrow.keys_sorted)
    if pa.types.is_list(arrow):
        return pa.list_(field(arrow.value_field))
    if pa.types.is_large_list(arrow):
        return pa.large_list(field(arrow.value_field))
    if pa.types.is_fixed_size_list(arrow):
        return pa.list_(field(arrow.value_field), arrow.list_size)
    if pa.types.is_dictionary(arrow):
        return pa.dictionary(arrow.index_type, without_text_views(arrow.value_type), arrow.ordered)
    return _TEXT_VIEWS.get(arrow, arrow)


def plain(column: pa.Array) -> pa.Array:
    """The same values, in a layout that Arrow can filter and cast."""
    if pa.types.is_run_end_encoded(column.type):
        return plain(pc.run_end_decode(column))
    if isinstance(column.type, pa.ListViewType | pa.LargeListViewType):  # Arrow's own cast damages these.
        return arrays.from_row_splits(arrays.row_splits(column), plain(column.flatten()), column)
    if (wanted := without_text_views(column.type)) == column.type:
        return column
    return getattr(column, "storage", column).cast(wanted)
