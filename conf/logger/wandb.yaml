# Offline, so that nothing leaves the machine until you sync. Only a wandb agent's runs are online unasked.
mode: ${variable:WANDB_MODE,${if_set:WANDB_SWEEP_ID,online,offline}}
project: ${variable:WANDB_PROJECT,ocad}
entity: ${variable:WANDB_ENTITY,null}
group: ${variable:WANDB_RUN_GROUP,null} # null is the sweep's folder name
tags: [] # or WANDB_TAGS
