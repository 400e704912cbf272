# Its recipe: data.anomaly_ratio=30.0 data.sampler=continuous trainer.min_delta=0.0001
_target_: ocad.models.ns_nn.NegativeSampling
guard: true
width: null
depth: 2
activation: relu
dropout: null
loss: logistic
loss_args: null  # keywords for the loss
normal_weight: 0.5
known_weight: 0.5
tau: null
learning_rate: 0.001
weight_decay: 0.0
