"""The types that the package's layers share.

`connector` is what there is to read, `source` is what the rest of the pipeline sees of it, and `file_format` is what
a format must provide.
"""
