_target_: my_model.ResidualClassifier
guard: true
width: 64
blocks: 2
learning_rate: 0.01
