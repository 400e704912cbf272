# @package _global_
search:
  trials: 20
  objective: auto # dev_aupr where there is one, and else val_auroc
  sampler: tpe # or random
  parallel: null # trials at once; by default as many as the launcher has room for
  prune: false # stop trials whose objective lags behind the others'
  seed: 0
  trial: null # each job is told its number here

hydra:
  mode: MULTIRUN
  sweeper:
    _target_: hydra_plugins.ocad_plugins.SearchSweeper
