"""Network sizes and rates, densities with known level sets, and open space risk."""
