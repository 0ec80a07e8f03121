# Keeps a serving table of embeddings up to date. `python nightly.py` writes the input, and runs this job.
queries:
  - source: data  # a file of `id` and `vector` for each night
output: out
# With no `table`, rows go to out/table.sqlite. For Bigtable:
# table: bigtable://my-project/my-instance/embeddings
incremental: true
sparse:
  name: embedding
  ids: id
  values: vector
  optimizer: assign  # the input holds finished vectors; with sgd or adam it would hold gradients
  shards: 2
  shrink_after: 3  # an id that stays away is evicted, and its cells are deleted
rows:
  - key: "embedding#{id}"
    family: e
