# @package _global_
# Three epochs of five batches.
dry_run: true
trainer:
  max_epochs: 3
  limit_train_batches: 5
  limit_val_batches: 5
