# Its recipe: data.anomaly_ratio=0.0 data.batch_size=256 trainer.max_epochs=20
_target_: ocad.models.deep_svdd.DeepSvdd
guard: true
width: 90
depth: 3
latent: 20
pretrain: 0.5
learning_rate: 0.001
weight_decay: 1.0e-06
