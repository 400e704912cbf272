# @package _global_
# One epoch, and where its time went.
dry_run: true
trainer:
  max_epochs: 1
  profiler: simple
