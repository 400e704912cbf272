_target_: torch.optim.Adam
_partial_: true
lr: ${oc.select:model.learning_rate,0.001}
weight_decay: ${oc.select:model.weight_decay,0.0}
betas: [0.9, 0.999]
