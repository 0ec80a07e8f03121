"""The layout of Feast's Bigtable online store, which Slicebeam writes without Feast.

`layout` builds it from the job's keys in `config`. A row's key is an `entity_key`, hashed by `murmur`. Its cells are
`values` and an `event_time`. `traps` finds rows in a table that would keep ours from Feast's readers.
"""
