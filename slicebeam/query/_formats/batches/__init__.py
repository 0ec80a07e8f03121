"""Formats whose files have a schema and are read as Arrow record batches: `arrow` and `avro`.

`batch_format` is what they share, and `avro_schema` translates Avro's types.
"""
