"""Typed columns, held in Arrow, and their encodings. The code works on whole columns, not row by row.

`types` names the types, and `batch` holds columns with their rows' origins. `casting`, `value_casting` and `conversion`
bring other columns into our types, and `time_columns` warns about times. `arrays` and `byte_strings` build columns and
take them apart. `json_text` and `json_values` write JSON, `wire` and `packed_fields` are protobuf's encoding, and `crc`
is the checksum.
"""
