_target_: torch.optim.lr_scheduler.ReduceLROnPlateau
_partial_: true
monitor: val_loss
mode: min
factor: 0.1
patience: 3 # below trainer.patience, or the run stops first
