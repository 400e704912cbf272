# @package _global_
defaults:
- override /model: svm
model:
  c: 0.1
