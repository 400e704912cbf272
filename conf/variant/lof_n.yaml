# @package _global_
defaults:
- override /model: lof
model:
  fit_on: normal
  standardise: true
