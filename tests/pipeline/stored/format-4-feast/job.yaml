queries:
  - source: data
    outputs: {id: int64, at: int64, x: int32, seen: int64, tags: {type: string, list: true}}
output: out
snapshot: true
rows:
  - feast: {view: stats, entities: [id], event_time: at, timestamps: [seen]}
