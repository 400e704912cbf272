"""Speed and memory, as ratios of medians from alternating runs. `make bench` runs them all."""
