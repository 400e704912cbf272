# Its recipe: data.anomaly_ratio=null
_target_: ocad.models.shallow.Svm
standardise: ${by_protocol:false,true}
max_rows: ${by_protocol:20000,null}
guard: false
c: 1.0
known_weight: 0.5
