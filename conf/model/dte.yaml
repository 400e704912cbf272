# Its recipe: data.anomaly_ratio=0.0 data.batch_size=256 data.epoch_steps=200 trainer.max_epochs=10
_target_: ocad.models.dte.Dte
guard: true
width: 256
depth: 4
steps: 400
bins: 7
dropout: 0.5
learning_rate: 0.002
weight_decay: 0.0005
