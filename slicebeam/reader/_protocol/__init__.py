"""What `publish` adds to a table, for writers and readers alike. docs/reading.md describes it for other languages.

`published_row` says which run Readers see, and `markers` stand in for deletes until the switch to that run.
"""

FAMILY = "slicebeam"
