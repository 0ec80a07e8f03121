queries:
  - source: data
    outputs: {id: int64, recent: {type: int64, list: true}, tags: {type: string, list: true}, prefs: json}
output: out
snapshot: true
publish: {name: users}
rows:
  - {key: "k#{id}", family: f}
