"""A query's key `aggregate`: groups its rows by key, sums them, and suppresses the groups with few contributors.

`operator` is the place to start. `grouping` says what a group keeps, through `measures`. `folding` joins rows into
groups, `group_records` takes those through an exchange, and `merging` and `ordering` are the stages. `reports` and
`withholding` change how the input is read.
"""
