# @package _global_
defaults:
- override /model: ocsvm
model:
  fit_on: all
  standardise: true
  nu: 0.5
  max_rows: 10000
