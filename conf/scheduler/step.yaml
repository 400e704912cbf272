_target_: torch.optim.lr_scheduler.StepLR
_partial_: true
interval: epoch
step_size: 10
gamma: 0.5
