# Its recipe: data.anomaly_ratio=0.0
_target_: ocad.models.shallow.LocalOutlierFactor
fit_on: normal
standardise: ${by_protocol:false,true}
max_rows: ${by_protocol:100000,null}
guard: false
neighbours: 20
