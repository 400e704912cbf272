# @package _global_
search:
  trials: 20
  objective: auto # dev_aupr where there is one, and else val_auroc
  sampler: tpe # or random
  parallel: null # trials in a round; by default what the launcher has room for, up to a quarter of all
  seed: 0
  trial: null # each job is told its number here

hydra:
  mode: MULTIRUN
  sweeper:
    _target_: hydra_plugins.ocad_plugins.SearchSweeper
