# Its recipe: data.anomaly_ratio=null data.batch_size=256 trainer.patience=10 trainer.min_delta=0.001
_target_: ocad.models.separators.GeometricSeparator
guard: true
width: null
depth: 3
normal_weight: null
known_weight: 0.5
standardise: normal
score: distance
learning_rate: 0.005
loss: stable
sigma: 0.5
margins: 2
bump: gaussian
learn_centres: false
start: centre
