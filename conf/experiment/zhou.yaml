# @package _global_
# The protocol of Zhou et al.'s code on NSL-KDD: d = 119, httptunnel taken for normal, one draw, no guard.
defaults:
  - override /data: nsl_kdd
  - override /model: theory

data:
  drop: [dst_host_srv_serror_rate, dst_host_rerror_rate, dst_host_srv_rerror_rate]
  relabel: {httptunnel: normal}
  resample: false
model:
  guard: false
