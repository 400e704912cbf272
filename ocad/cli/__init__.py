"""The commands. Only this package knows Hydra, wandb, run folders and exit codes."""
