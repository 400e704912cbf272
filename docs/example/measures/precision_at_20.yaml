_target_: my_methods.precision_at
k: 20
