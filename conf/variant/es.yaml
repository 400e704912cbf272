# @package _global_
defaults:
- override /model: equality
model:
  loss: published
  standardise: all
  score: output
trainer:
  max_epochs: 25
  min_delta: 0.0
