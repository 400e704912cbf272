# @package _global_
# The protocol of Lau et al.'s code: DoS is seen, three misspelt attacks count only overall, and there is no guard.
defaults:
  - override /data: nsl_kdd

data:
  seen: [dos]
  relabel: {httptunnel: other, loadmodule: other, xlock: other}
model:
  guard: false
