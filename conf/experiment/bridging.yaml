# @package _global_
# Known anomalies of one kind, alone and beside synthetic ones. After the preprint of Lau, Zhou, Yuan, Chen, Lee and
# Huo, "Bridging Unsupervised and Semi-Supervised Anomaly Detection". For another data=, list its groups in data.seen.
defaults:
  - override /data: nsl_kdd
  - override /model: theory

metric: [unseen_aupr, seen_aupr]

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.seen: '[dos],[probe],[r2l],[u2r]'
      data.known: 10,50
      data.anomaly_ratio: 0,1
      seed: 0,1,2
