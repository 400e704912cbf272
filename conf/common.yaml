# What training and evaluation share. ${default:} is the default in the signature of the section's _target_,
# unless the model's recipe changes it. `--cfg job` shows the values.
defaults:
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none
  - _self_

output_dir: null # a new folder under outputs/

data:
  anomaly_ratio: ${default:}
  sampler: ${default:}
  resample: ${default:}
  batch_size: ${default:}
  epoch_steps: ${default:}
  split: ${default:}
  max_rows: ${default:}
  seen: ${default:}

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${or_new_folder:${output_dir}}
    subdir: ${job_name:${hydra.overrides.task}}
