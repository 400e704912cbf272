# Its recipe: data.anomaly_ratio=0.0
_target_: ocad.models.shallow.IsolationForest
fit_on: normal
standardise: ${by_protocol:false,true}
max_rows: null
guard: false
trees: 100
