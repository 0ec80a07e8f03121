"""What there is to read. `registry` finds a source's `Connector`: `files`, `factories`, `lake`, or an `arrow_table`.

For files: `listing` finds them, helped by `checkpoint_files` and `table_formats`. `ready` waits for a writer's marker,
`resume` skips what a token has consumed, and `one_version` notices a file that changes.
"""
