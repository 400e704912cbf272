defaults:
  - common
  - _self_
  - data: wdbc
  - model: theory # but graded for a user's table, through hydra/rows
  - hydra/rows: other
  - optional pairing: ${model}_${data}
  - protocol: default
  - optimizer: default
  - scheduler: default
  - callbacks: none
  - logger: wandb
  - launcher: null
  - search: null
  - experiment: null
  - variant: null
  - debug: null

seed: 0
fpr: 0.05
overwrite: false
start_from: null # a checkpoint or a run folder, whose weights a new run starts with
dry_run: false # train and test, but keep no result
search_widths: null
keep: all # or metrics: only what reports, wandb and resuming a sweep need
metric: aupr # by which a sweep's report ranks; of a list, the others are shown too

trainer:
  _target_: ocad.training.Loop
  max_epochs: ${recipe:trainer.max_epochs,200}
  patience: ${recipe:trainer.patience,7}
  min_delta: ${recipe:trainer.min_delta,0.0}
  warmup_steps: ${recipe:trainer.warmup_steps,100}
  accelerator: auto
  devices: 1
  strategy: auto
  precision: 32-true

hydra:
  job:
    name: train
  callbacks:
    preflight:
      _target_: ocad.cli.train.Preflight
  help:
    template: |
      Train an anomaly detector, calibrate its threshold and test it.

      Examples:
        ocad-train
        ocad-train data=nsl_kdd data.download=true model=geometric fpr=0.01
        ocad-train data=table data.train=normal.csv output_dir=my-detector
        ocad-train -m data=nsl_kdd model.width=119,500 seed=0,1,2 launcher=local
        ocad-train -m search=optuna search.trials=20 data=nsl_kdd 'model.width=interval(32,512)'

      Keys:
        seed=0  fpr=0.05  output_dir=DIR  overwrite=false  logger.mode=offline
        start_from=RUN_OR_CHECKPOINT  dry_run=false  keep=all  metric=aupr  measure=[open_space]
        protocol=published splits and scales as the literature does
        data.*, model.* and trainer.*: add --cfg job to a command to see them all
        -m sweeps over lists of values, into hydra.sweep.dir=DIR
        --config-dir DIR adds your own options to any group below, and losses and samplers

      Options:
      $APP_CONFIG_GROUPS
      Exit codes: 0 done, 2 bad input, 1 any other failure.
