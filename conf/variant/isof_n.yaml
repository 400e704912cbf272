# @package _global_
defaults:
- override /model: isolation_forest
model:
  fit_on: normal
  standardise: true
