# What training and evaluation share. ${recipe:KEY,VALUE} is VALUE, unless the model's recipe or the data set's class
# has another. `--cfg job` shows the outcome.
defaults:
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none
  - override /hydra/launcher: in_turn
  - override /hydra/sweeper: grid
  - _self_

output_dir: null # a new folder under outputs/
measure: null # further figures: a list of uncalibrated and open_space

data:
  anomaly_ratio: ${recipe:data.anomaly_ratio,1.0}
  sampler: ${recipe:data.sampler,support}
  sampler_args: ${recipe:data.sampler_args,null} # its own keys, as in +data.sampler_args.share=0.1
  resample: ${recipe:data.resample,true}
  batch_size: ${recipe:data.batch_size,1024}
  epoch_steps: ${recipe:data.epoch_steps,null}
  split: ${recipe:data.split,null}
  max_rows: ${recipe:data.max_rows,null}
  seen: ${recipe:data.seen,[]}
  known: ${recipe:data.known,null}

hydra:
  output_subdir: null
  callbacks:
    new_folders:
      _target_: ocad.cli.application.NewFolders
  run:
    dir: ${hydra.sweep.dir}
  sweep:
    dir: ${or_new_folder:${output_dir}}
    subdir: ${job_name:${hydra.overrides.task}}
