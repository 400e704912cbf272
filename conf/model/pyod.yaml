# Its recipe: data.anomaly_ratio=0.0
_target_: ocad.models.peers.Pyod
name: ECOD
args: null  # keywords for the detector's class
fit_on: normal
standardise: false
max_rows: null
guard: false
