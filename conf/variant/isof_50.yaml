# @package _global_
defaults:
- override /model: isolation_forest
model:
  trees: 50
