# Its recipe: data.anomaly_ratio=0.0
_target_: ocad.models.shallow.OneClassSvm
fit_on: normal
standardise: false
max_rows: 20000
guard: false
nu: 0.05
