# @package _global_
# ocad.runs.default_model chooses this for a user's table, series or log, but not for the packets of a capture.
defaults:
  - override /model: graded
