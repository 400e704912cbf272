model_checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  dirpath: null # checkpoints/ in the run's folder
  filename: step-{step} # Lightning's own names hold =, which Hydra's command line rejects
  auto_insert_metric_name: false
  monitor: val_loss
  mode: min
  save_top_k: 1
