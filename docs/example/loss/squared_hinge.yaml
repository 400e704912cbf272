_target_: my_methods.powered_hinge
power: 2
