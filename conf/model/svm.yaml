# Its recipe: data.anomaly_ratio=null
_target_: ocad.models.shallow.Svm
standardise: false
max_rows: 20000
guard: false
c: 1.0
