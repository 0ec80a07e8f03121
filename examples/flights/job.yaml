# Every flight that left New York in 2013. `python nights.py` writes the input, and runs this job for three nights.
queries:
  - source: data/flights-*.tfrecord  # with no `outputs`, each column becomes a tensor of its own type
output: out
# With no `table`, rows go to out/table.sqlite. For Bigtable:
# table: bigtable://my-project/my-instance/flights
rows:
  # A flight number can leave two airports on one day, so the key needs the origin.
  - key: "{carrier}#{flight:04d}#{year}-{month:02d}-{day:02d}#{origin}"
    family: f
snapshot: true  # each night's input is the whole truth, and only its changes are sent
checks:  # a night that fails one writes nothing
  max_row_change: 5%
  outputs:
    distance: {min: 1}
