"""How columns become row keys and cells, and back.

Each entry of a job's `rows` has a `row_layout.RowLayout`, which gives each of its cells a `cell_format`. `feast` is one
kind. `building` makes the other, a `template_layout`, of a `key_template`, a `cell_encoding` and perhaps an
`event_time`. `key_overlap` tells whether two templates could make the same key, and `key_pattern` which stored keys
are a template's.
"""
