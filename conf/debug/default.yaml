# @package _global_
# One epoch on the CPU, stopping at the operation that first makes a NaN.
dry_run: true
trainer:
  max_epochs: 1
  accelerator: cpu
  devices: 1
  detect_anomaly: true
