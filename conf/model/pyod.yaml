# Its recipe: data.anomaly_ratio=0.0
_target_: ocad.models.peers.Pyod
name: IForest
args: null  # keywords for the detector's class
fit_on: normal
standardise: ${by_protocol:false,true}
max_rows: null
guard: false
