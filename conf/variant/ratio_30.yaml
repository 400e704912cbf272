# @package _global_
model:
  normal_weight: 0.0323
data:
  anomaly_ratio: 30
