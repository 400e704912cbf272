# @package _global_
# Excess risk and level-set error against n, on a known density. Anomalies are drawn once, as the theorems assume.
defaults:
  - override /data: synthetic
  - override /model: theory

data:
  resample: false
model:
  width: 128
  guard: false
trainer:
  warmup_steps: 300
  max_epochs: 400
  patience: 10

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.max_rows: 256,1024,4096,16384
      seed: 0,1,2,3,4
