"""Tables such as Delta's, whose log says which files count.

`refusal` stops a source that would give wrong rows by ignoring the log. It asks `delta_log` and `other_logs`,
which see the table through `table_folder`. The package `lake` reads whole Delta and Iceberg tables by their logs.
"""
