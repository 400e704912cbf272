_target_: torch.optim.RMSprop
_partial_: true
lr: ${oc.select:model.learning_rate,0.001}
weight_decay: ${oc.select:model.weight_decay,0.0}
alpha: 0.99
momentum: 0.0
