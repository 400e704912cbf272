# @package _global_
defaults:
- override /model: geometric
model:
  margins: 5
  loss: published
  start: zero
  standardise: all
  score: output
trainer:
  max_epochs: 25
  min_delta: 0.0
