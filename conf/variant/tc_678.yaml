# @package _global_
defaults:
- override /model: theory
model:
  depth: 4
  width: 678
