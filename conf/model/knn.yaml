# Its recipe: data.anomaly_ratio=0.0
_target_: ocad.models.shallow.NearestNeighbours
fit_on: normal
standardise: true
max_rows: ${by_protocol:100000,null}
guard: false
neighbours: 5
