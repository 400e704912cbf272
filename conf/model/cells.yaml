# Its recipe: data.anomaly_ratio=0.0625 data.batch_size=256 data.epoch_steps=125 trainer.max_epochs=4
_target_: ocad.models.cells.CellClassifier
guard: true
width: 128
depth: 3
folds: 4
dropout: 0.0
learning_rate: 0.006
weight_decay: 0.1
