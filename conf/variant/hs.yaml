# @package _global_
defaults:
- override /model: halfspace
model:
  standardise: all
  score: output
trainer:
  max_epochs: 25
  min_delta: 0.0
