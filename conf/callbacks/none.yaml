# Only ocad's own: early stopping, the history and last.ckpt.
