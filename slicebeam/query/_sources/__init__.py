"""Makes a `Source` of a query's files.

`opening` picks the format, and `tabular` converts what it reads to the outputs' types. `implicit` adds `_file`
and `_row`, and `as_rows` adapts a source that is already open. `computed` runs a query's `where` and `expr`
between reading and converting. `labels` adds the lines of a `vocabulary`.
"""
