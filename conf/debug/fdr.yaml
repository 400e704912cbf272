# @package _global_
# Lightning's fast_dev_run: one batch of training and one of validation.
dry_run: true
trainer:
  fast_dev_run: true
