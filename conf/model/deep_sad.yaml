# Its recipe: data.anomaly_ratio=0.0 data.batch_size=128 data.epoch_steps=200 trainer.max_epochs=20
_target_: ocad.models.deep_sad.DeepSad
guard: true
width: 128
depth: 3
latent: 32
pretrain: 0.5
eta: 1.0
known_weight: 0.5
learning_rate: 0.001
weight_decay: 1.0e-06
