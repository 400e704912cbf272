# @package _global_
defaults:
- override /model: isolation_forest
model:
  fit_on: all
  standardise: true
