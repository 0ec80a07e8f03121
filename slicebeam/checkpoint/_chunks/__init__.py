"""Batches of columns stored as chunks of a shard's file, and the joining of chunks into one checkpoint.

`shard_file` writes and reads chunks. `join_v1` and `join_v2` make the checkpoint, and read through `transpose`.
`list_pieces` has what is particular to lists.
"""
