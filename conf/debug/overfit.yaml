# @package _global_
# The same batch again and again. A sound model's loss falls.
dry_run: true
trainer:
  max_epochs: 50
  patience: 50
  overfit_batches: 1
