queries:
  - source: data
output: out
incremental: true
rows:
  - key: "k#{id}"
    family: f
