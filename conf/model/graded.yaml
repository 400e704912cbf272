# Its recipe: data.anomaly_ratio=0.03 data.batch_size=256 data.epoch_steps=50 trainer.max_epochs=4
_target_: ocad.models.graded.GradedClassifier
guard: true
width: 128
depth: 3
prototypes: 4096
pieces: null  # single pieces' weights, as in {cells:0,new_values:3}
contamination: 0.0
dropout: 0.0
learning_rate: 0.004
weight_decay: 0.01
