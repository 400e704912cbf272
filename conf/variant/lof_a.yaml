# @package _global_
defaults:
- override /model: lof
model:
  fit_on: all
  standardise: true
