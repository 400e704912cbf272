# @package _global_
defaults:
- override /model: theory
model:
  depth: 4
search_widths: [115, 335, 500, 678]
