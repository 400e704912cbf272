# The rows of the papers' tables, by the names that variant= takes. Each is read as a config file of the group
# `variant` with `@package _global_`. A row of your own is such a file, variant/NAME.yaml in your --config-dir.

# Zhou et al., Tables 1 and 5
tc: {defaults: &theory [override /model: theory]}
svm_synthetic: {defaults: [override /model: svm], model: {c: 0.1}}
ns_nn2: {defaults: [override /model: ns_nn], model: {depth: 2}}
ns_nn3: {defaults: [override /model: ns_nn], model: {depth: 3}}
ns_nn4: {defaults: [override /model: ns_nn], model: {depth: 4}}
ocsvm: {defaults: [override /model: ocsvm]}
isof_50: {defaults: [override /model: isolation_forest], model: {trees: 50}}
deep_svdd: {defaults: [override /model: deep_svdd]}

# Zhou et al., Tables 2 and 6
tc_search: {defaults: [override /model: theory], model: {depth: 4}, search_widths: [115, 335, 500, 678]}
tc_115: {defaults: [override /model: theory], model: {depth: 4, width: 115}}
tc_335: {defaults: [override /model: theory], model: {depth: 4, width: 335}}
tc_500: {defaults: [override /model: theory], model: {depth: 4, width: 500}}
tc_678: {defaults: [override /model: theory], model: {depth: 4, width: 678}}

# Zhou et al., Table 3
width_1000: {defaults: *theory, model: {width: 1000}}
width_678: {defaults: *theory, model: {width: 678}}
width_335: {defaults: *theory, model: {width: 335}}
width_119: {defaults: *theory, model: {width: 119}}
width_59: {defaults: *theory, model: {width: 59}}
depth_2: {defaults: *theory, model: {depth: 2}}
depth_4: {defaults: *theory, model: {depth: 4}}
depth_5: {defaults: *theory, model: {depth: 5}}
depth_8: {defaults: *theory, model: {depth: 8}}
depth_11: {defaults: *theory, model: {depth: 11}}
depth_27: {defaults: *theory, model: {depth: 27}}
relu: {defaults: *theory, model: {activation: relu}}
logistic: {defaults: *theory, model: {loss: logistic}, trainer: {min_delta: 0.0001}}
# The authors switch from AdamW to Adam and leave the decay in its settings, which makes it a coupled L2 penalty.
no_decay: {defaults: [override /model: theory, override /optimizer: adam]}
ratio_30: {defaults: *theory, model: {normal_weight: 0.0323}, data: {anomaly_ratio: 30}}
continuous: {defaults: *theory, data: {sampler: continuous}}

# The row `logistic` under the authors' own stopping rule, which a loss that never stops falling does not trigger
logistic_long: {defaults: *theory, model: {loss: logistic}}

# Zhou et al.'s attempt at the network of Theorem 1
theorem: {defaults: *theory, model: {depth: 27, width: 678, activation: relu}}

# Lau et al., Tables 1 to 3
svm_seen: {defaults: [override /model: svm], model: {standardise: true}}
ocsvm_n: {defaults: [override /model: ocsvm], model: {fit_on: normal, standardise: true, nu: 0.5, max_rows: 10000}}
ocsvm_a: {defaults: [override /model: ocsvm], model: {fit_on: all, standardise: true, nu: 0.5, max_rows: 10000}}
isof_n: {defaults: [override /model: isolation_forest], model: {fit_on: normal, standardise: true}}
isof_a: {defaults: [override /model: isolation_forest], model: {fit_on: all, standardise: true}}
lof_n: {defaults: [override /model: lof], model: {fit_on: normal, standardise: true}}
lof_a: {defaults: [override /model: lof], model: {fit_on: all, standardise: true}}
hs:
  defaults: [override /model: halfspace]
  model: &halfspace {standardise: all, score: output}
  trainer: &short {max_epochs: 25, min_delta: 0.0}
es:
  defaults: [override /model: equality]
  model: &equality {loss: published, standardise: all, score: output}
  trainer: *short
gs1:
  defaults: [override /model: geometric]
  model: &published {margins: 1, loss: published, start: zero, standardise: all, score: output}
  trainer: *short
gs2: {defaults: [override /model: geometric], model: {<<: *published, margins: 2}, trainer: *short}
gs3: {defaults: [override /model: geometric], model: {<<: *published, margins: 3}, trainer: *short}
gs4: {defaults: [override /model: geometric], model: {<<: *published, margins: 4}, trainer: *short}
gs5: {defaults: [override /model: geometric], model: {<<: *published, margins: 5}, trainer: *short}

# Three of those rows on Lau et al.'s own schedule
hs_long:
  defaults: [override /model: halfspace]
  model: *halfspace
  data: &small {batch_size: 32}
  trainer: &long {max_epochs: 500, min_delta: 0.0}
es_long: {defaults: [override /model: equality], model: *equality, data: *small, trainer: *long}
gs2_long: {defaults: [override /model: geometric], model: {<<: *published, margins: 2}, data: *small, trainer: *long}
