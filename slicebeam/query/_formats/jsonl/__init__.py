"""JSON Lines files.

`reader` is the format, and `survey` finds the types of the `values`. Both take `records` in blocks, which `by_block`
parses with Arrow. What Arrow refuses, or may have changed, goes to `by_line`, which finds the lines at fault.
"""
