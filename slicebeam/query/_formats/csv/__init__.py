"""CSV files as people save them.

`reader` is the format. Its steps, in order: `text` cuts the file into blocks, `header` finds the layout, `rows`
splits cells, and `column` parses values. `marks`, `escapes`, `votes` and `no_header` help them.
"""
