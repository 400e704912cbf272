_target_: my_methods.Moons
noise: 0.1
