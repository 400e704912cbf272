# @package _global_
defaults:
- override /model: svm
model:
  standardise: true
