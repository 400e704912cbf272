# Its recipe: data.anomaly_ratio=0.0
_target_: ocad.models.shallow.NearestNeighbours
fit_on: normal
standardise: true
max_rows: 100000
guard: false
neighbours: 5
