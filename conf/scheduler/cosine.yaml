# Down to 0 by the end of trainer.max_epochs.
_target_: ocad.models.schedules.Cosine
_partial_: true
