# wandb sweep --project ocad docs/example/wandb_sweep.yaml, then wandb agent with the id that it prints.
method: bayes
metric: {name: dev_aupr, goal: maximize}
run_cap: 20
command: ["${env}", ocad-train, "${args_no_hyphens}"]
parameters:
  data: {value: nsl_kdd}
  model.width: {distribution: q_log_uniform_values, min: 32, max: 512, q: 8}
  model.depth: {distribution: int_uniform, min: 2, max: 5}
  model.loss: {values: [hinge, logistic]}
  data.anomaly_ratio: {distribution: log_uniform_values, min: 0.1, max: 4}
  trainer.min_delta: {value: 0.0001}
