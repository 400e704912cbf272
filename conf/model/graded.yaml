# Its recipe: data.epoch_steps=100 trainer.max_epochs=8
_target_: ocad.models.graded.GradedClassifier
guard: true
width: 256
depth: 3
levels: 8
prototypes: 2048
weights: [1.0, 1.0, 2.0, 0.25]
dropout: 0.0
learning_rate: 0.002
weight_decay: 0.01
