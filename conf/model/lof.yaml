# Its recipe: data.anomaly_ratio=0.0
_target_: ocad.models.shallow.LocalOutlierFactor
fit_on: normal
standardise: false
max_rows: 100000
guard: false
neighbours: 20
