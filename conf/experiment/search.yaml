# @package _global_
# A search over the theory classifier's width, depth, loss and n'/n together, on NSL-KDD unless data= says otherwise.
# The ranges suit a CPU. On a GPU, give wider ones on the command line.
defaults:
  - override /data: nsl_kdd
  - override /model: theory
  - override /search: optuna

hydra:
  sweeper:
    params:
      model.width: tag(log, int(interval(32, 512)))
      model.depth: int(interval(2, 5))
      model.loss: choice(hinge, logistic)
      data.anomaly_ratio: tag(log, interval(0.1, 4))

trainer:
  min_delta: 0.0001 # the logistic loss never stops falling
