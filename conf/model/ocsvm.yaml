# Its recipe: data.anomaly_ratio=0.0
_target_: ocad.models.shallow.OneClassSvm
fit_on: normal
standardise: ${by_protocol:false,true}
max_rows: ${by_protocol:20000,null}
guard: false
nu: 0.05
