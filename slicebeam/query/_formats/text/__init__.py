"""Numbers, times and other values as people spell them, parsed a column at a time.

`numbers` and `times` are the parsers, and `spelling` has the pattern matching that they share.
`lines` reads a file by lines.
"""
