_target_: ocad.models.deep_svdd.DeepSvdd
guard: ${default:}
width: ${default:}
depth: ${default:}
latent: ${default:}
pretrain: ${default:}
learning_rate: ${default:}
weight_decay: ${default:}
