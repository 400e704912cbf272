_target_: ocad.models.theory.TheoryClassifier
guard: true
width: 500
depth: 3
activation: leaky_relu
dropout: 0.0
loss: hinge
loss_args: null  # keywords for the loss
normal_weight: 0.5
known_weight: 0.5
tau: null
learning_rate: 0.001
weight_decay: 0.01
