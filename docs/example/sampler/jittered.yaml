_target_: my_sampler.jittered
spread: 1.0
