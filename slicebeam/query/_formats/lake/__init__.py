"""The data files of a Delta or Iceberg table, read as Parquet so that they give the same types and values.

`data_file` is what a table's log says of one file. `evolution` brings a file's columns to the table's, `file` shows
the file with those columns, and `reader` also drops its deleted rows.
"""
