defaults:
  - basic

_target_: hydra_plugins.ocad_plugins.GridSweeper
