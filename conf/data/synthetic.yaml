_target_: ocad.data.synthetic.Synthetic
density: ${default:}
dimensions: ${default:}
normal_weight: ${oc.select:model.normal_weight,null}
