_target_: torch.optim.SGD
_partial_: true
lr: ${oc.select:model.learning_rate,0.001}
weight_decay: ${oc.select:model.weight_decay,0.0}
momentum: 0.9
nesterov: false
