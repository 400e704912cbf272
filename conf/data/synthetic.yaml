_target_: ocad.data.synthetic.Synthetic
density: checker
dimensions: 2
normal_weight: ${oc.select:model.normal_weight,null}
max_rows: 4096
