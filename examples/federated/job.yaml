# The words that many clients typed, with their totals. `python histogram.py` writes the reports and runs this job.
queries:
  - source: data/reports
    format: checkpoint  # An upload may be too short to show it.
    aggregate:
      by: [word]
      sum: {total: count}
      contributors: clients
      min_contributors: 10  # A word that fewer clients typed could point to one of them.
output: out
snapshot: true
max_rejected: 30  # Some uploads break off.
rows:
  - {key: "word#{word}", family: f}
